/* The kernel that runs a batch of stream messages. All pointers here are device addresses. */
#pragma once

#include "cuda/device/endpoint.h"

#ifdef __cplusplus
extern "C" {
#endif

#define MOST_ENDPOINTS (ROLE_COUNT * (GPU_RANKS - 1))
#define PAGE_DESCRIPTORS 48
#define ENDLESS_POLLS UINT32_MAX

struct descriptor_page {
    struct descriptor descriptors[PAGE_DESCRIPTORS];
};

struct kernel_sendrecv {
    struct kernel_rank self;
    uint64_t frame_bytes;
    uint32_t channel_count;
    uint32_t largest_move;
    uint32_t poll_limit; /* a block returns, to be launched again, after so many polls with nothing to do */
    bool begins;
    bool is_counted; /* its messages, as replays */
    int endpoint_count;
    struct endpoint endpoints[MOST_ENDPOINTS];
    struct endpoint_schedule schedules[ROLE_COUNT];
    const struct descriptor *long_list; /* NULL if the list fits the page */
    struct descriptor_page page;
};

cudaError_t sendrecv_kernels_load(void);
cudaError_t kernel_launch_sendrecv(const struct kernel_sendrecv *sendrecv, cudaStream_t stream);
/* Writes a page of a long list. A graph keeps the page, since it is the kernel's argument. */
cudaError_t kernel_launch_page(const struct descriptor_page *page, struct descriptor_page *target,
                               cudaStream_t stream);

#ifdef __cplusplus
}
#endif
