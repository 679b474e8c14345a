/* Kernels of one thread. Their words are the device's addresses of host memory. */
#pragma once

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Loads all kernels but the two that test lazy loading. Loading later might wait for a kernel that spins. */
cudaError_t kernels_load(void);

cudaError_t launch_nothing(cudaStream_t stream);
/* Each load takes its index from the one before, so the words must hold 0. */
cudaError_t launch_reads(uint64_t *words, int count, cudaStream_t stream);
/* Stores 1 to `count`, and leaves that. */
cudaError_t launch_writes(uint64_t *word, int count, bool fences_each, cudaStream_t stream);
/* For each round from 1 on, stores its number to `own` and spins until `other` has reached it. */
cudaError_t launch_ping_pong(uint64_t *own, uint64_t *other, int rounds, cudaStream_t stream);

cudaError_t launch_unused_kernel(cudaStream_t stream);
cudaError_t load_unused_kernel(void);

#ifdef __cplusplus
}
#endif
