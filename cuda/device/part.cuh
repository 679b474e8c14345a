/* What a kernel's threads need to know to move the data of one source. */
#pragma once

#include "base/types.h"
#include "cuda/device/kernels.h"
#include "cuda/device/pack.cuh"

/* A copy takes the source to its own destinations, and a reduction to those of the last part. */
struct Part {
    Pack tail; /* in the lean form, the last bytes of a caller's buffer that fill no pack */
    const char *source;
    char *output; /* may be NULL */
    char *slots[GPU_RANKS];
    factor scale;
    uint32_t bytes;
    uint32_t slot_count;
    bool is_from_slot; /* so it has room for a whole last pack */

    /* For coded slots. The shifts lead from a fixed part in device memory to its slot, and are 0 for a slot.
     */
    uint32_t seed;
    uint32_t result_seed;
    ptrdiff_t source_spill_shift;
    ptrdiff_t slot_spill_shift;
};
