/* The kernels of transfers.c. Each call launches one on the current device; lengths are in 32-bit words. */
#pragma once

#include "base/numbers.h"

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Another seed changes every word. */
HOST_DEVICE uint32_t transfer_word(uint32_t seed, size_t index)
{
    return (uint32_t)index * 0x9e3779b1U + seed * 0x85ebca6bU;
}

/* Loads the kernels now, since lazy loading would wait for a delay kernel that is running. */
cudaError_t transfer_load_kernels(void);

cudaError_t transfer_launch_fill(uint32_t *words, size_t count, uint32_t seed, cudaStream_t stream);
cudaError_t transfer_launch_check(const uint32_t *words, size_t count, uint32_t seed,
                                  unsigned long long *wrong, cudaStream_t stream);
/* Both pointers are aligned to 16 bytes. */
cudaError_t transfer_launch_copy(uint32_t *target, const uint32_t *source, size_t count, cudaStream_t stream);
/*
 * Delays the stream until the word is `value`, for 50 ms at most, in case the driver blocks the next calls.
 */
cudaError_t transfer_launch_delay(const volatile uint32_t *word, uint32_t value, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
