/* The data movement of one step: sources to targets, by all threads of a block. */
#pragma once

#include "cuda/device/arithmetic.cuh"
#include "cuda/device/kernels.h"

constexpr uint32_t MOST_THREADS = 512;
constexpr uint32_t WARP_THREADS = 32;

/* In shared memory. No pointer is __restrict__: that would allow loads that do not see a peer's writes. */
struct Transfer {
    const char *sources[GPU_RANKS];
    factor factors[GPU_RANKS];
    char *targets[GPU_RANKS];
    uint32_t slot_sources; /* masks of those that are the library's own slots */
    uint32_t slot_targets;
    int source_count;
    int target_count;
    uint32_t bytes;
    struct arithmetic arithmetic;
};

using TileComb = Comb<TILE_PACKS>;

static __device__ __forceinline__ void gather(const Transfer &transfer, const TileComb &comb, Tile &total)
{
    const arithmetic how = transfer.arithmetic;
    auto dtype = static_cast<shmccl_dtype>(how.dtype);
    for (int source = 0; source < transfer.source_count; source++) {
        Tile next = {};
        comb.padded(transfer.slot_sources >> source & 1).load(transfer.sources[source], next.packs);
        if (how.reduces)
            widen(dtype, next);
        if (how.reduces && how.op == OP_SCALED_SUM)
            apply<Multiply>(dtype, next, transfer.factors[source]);
        if (source == 0)
            total = next;
        else
            combine(dtype, how.op, total, next);
    }
    if (how.reduces && how.op == SHMCCL_AVG && how.divisor > 1)
        apply<Divide>(dtype, total, static_cast<int>(how.divisor));
    if (how.reduces)
        narrow(dtype, total);
}

/* `thread` of `threads`. A target may be one of the sources: each thread reads its packs before it writes
 * them. */
static __device__ __forceinline__ void run_transfer(const Transfer &transfer, uint32_t thread,
                                                    uint32_t threads)
{
    uint32_t stride = threads * PACK_BYTES;
    const arithmetic how = transfer.arithmetic;
    uint32_t pass = stride * (how.reduces ? stored_packs(static_cast<shmccl_dtype>(how.dtype)) : TILE_PACKS);
    for (uint32_t start = 0; start + thread * PACK_BYTES < transfer.bytes; start += pass) {
        TileComb comb = {start + thread * PACK_BYTES, stride, min(transfer.bytes, start + pass)};
        Tile total = {};
        gather(transfer, comb, total);
        for (int target = 0; target < transfer.target_count; target++)
            comb.padded(transfer.slot_targets >> target & 1).store(transfer.targets[target], total.packs);
    }
}

/* Enough for one pass over `bytes`, where a block can have so many. */
static inline uint32_t threads_for(uint64_t bytes)
{
    return smaller(MOST_THREADS,
                   round_up(larger(1, divide_up(bytes, TILE_PACKS * PACK_BYTES)), WARP_THREADS));
}
