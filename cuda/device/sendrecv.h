/* The kernel that runs an exchange: one rank's stream messages of one group. All pointers are the device's.
 */
#ifndef SHMCCL_CUDA_EXCHANGE_KERNEL_H
#define SHMCCL_CUDA_EXCHANGE_KERNEL_H

#include "cuda/device/endpoint.h"

#ifdef __cplusplus
extern "C" {
#endif

#define MOST_WAYS (WAY_END_COUNT * (GPU_RANKS - 1))
#define PAGE_CARGOES 48
#define ENDLESS_PATIENCE UINT32_MAX

struct cargo_page {
    struct cargo cargoes[PAGE_CARGOES];
};

struct kernel_exchange {
    struct kernel_rank self;
    uint64_t frame_bytes;
    uint32_t channel_count;
    uint32_t largest_move;
    uint32_t
        patience; /* a block returns, to be launched again, after so many looks that found nothing to do */
    bool begins;
    int way_count;
    struct way ways[MOST_WAYS];
    struct way_script scripts[WAY_END_COUNT];
    const struct cargo *long_list; /* NULL if the list fits the page */
    struct cargo_page page;
};

cudaError_t exchange_kernels_load(void);
cudaError_t kernel_launch_exchange(const struct kernel_exchange *exchange, cudaStream_t stream);
/* Writes a page of a long list. As a kernel's arguments, it needs no memory that must outlive a graph. */
cudaError_t kernel_launch_page(const struct cargo_page *page, struct cargo_page *target, cudaStream_t stream);

#ifdef __cplusplus
}
#endif

#endif
