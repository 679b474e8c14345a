/* Allocating and freeing device memory, and what the calls for other memory share with that. */
#pragma once

#include "runtime/region.h"

/* The start of any call that allocates, frees, pins or maps: a capture may forbid it, and with the option
 * blocking_memory_calls it drops the lock and waits for some GPUs. */
cudaError_t memory_call_begin(gpu_set gpus);

static inline gpu_set only_current_gpu(void)
{
    return 1U << current_gpu();
}

/* Makes a region on the current GPU, or one of anonymous host memory. Both hold junk. */
cudaError_t memory_allocate_on_device(region_kind kind, uint64_t size, region **made);
cudaError_t memory_allocate_on_host(region_kind kind, uint64_t size, region **made);

/* Hides a region from new calls now, and removes it when the work that is already submitted is done. */
cudaError_t memory_free(region *self);
