/* The data movement of one step: sources to destinations, by all threads of a block. */
#pragma once

#include "cuda/device/arithmetic.cuh"
#include "cuda/device/kernels.h"

constexpr uint32_t MOST_THREADS = 512;
constexpr uint32_t WARP_THREADS = 32;

/* In shared memory. No pointer is __restrict__: that would allow loads that do not see a peer's writes. */
struct Transfer {
    locations operands;
    factor factors[GPU_RANKS]; /* by rank */
    uint32_t bytes;
    struct arithmetic arithmetic;

    /* For work that is no move of a schedule. */
    __device__ void set_source(int index, const char *address, uint8_t kind, uint8_t rank)
    {
        operands.sources[index] = {const_cast<char *>(address), 0, kind, rank, FORMAT_EXACT, PLACE_OUTBOX};
    }

    __device__ void set_output(char *address, int source_count)
    {
        operands.destinations[0] = {address, 0, OPERAND_OUTPUT, 0, FORMAT_EXACT, PLACE_OUTBOX};
        operands.destination_count = 1;
        operands.source_count = source_count;
    }
};

using TileAccess = StridedAccess<TILE_PACKS>;

static __device__ __forceinline__ void load_and_reduce(const Transfer &transfer, const TileAccess &access,
                                                       Tile &total)
{
    const arithmetic how = transfer.arithmetic;
    auto dtype = static_cast<shmccl_dtype>(how.dtype);
    for (int source = 0; source < transfer.operands.source_count; source++) {
        const location &from = transfer.operands.sources[source];
        Tile next = {};
        access.padded(from.kind == OPERAND_SLOT).load(from.address, next.packs);
        if (how.reduces)
            widen(dtype, next);
        if (how.reduces && how.op == OP_SCALED_SUM)
            apply<Multiply>(dtype, next, transfer.factors[from.rank]);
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

/* A destination may be one of the sources: each thread reads its packs before it writes them. */
static __device__ __forceinline__ void run_transfer(const Transfer &transfer, uint32_t thread,
                                                    uint32_t threads)
{
    uint32_t stride = threads * PACK_BYTES;
    const arithmetic how = transfer.arithmetic;
    uint32_t pass = stride * (how.reduces ? stored_packs(static_cast<shmccl_dtype>(how.dtype)) : TILE_PACKS);
    for (uint32_t start = 0; start + thread * PACK_BYTES < transfer.bytes; start += pass) {
        TileAccess access = {start + thread * PACK_BYTES, stride, min(transfer.bytes, start + pass)};
        Tile total = {};
        load_and_reduce(transfer, access, total);
        for (int index = 0; index < transfer.operands.destination_count; index++) {
            const location &to = transfer.operands.destinations[index];
            access.padded(to.kind == OPERAND_SLOT).store(to.address, total.packs);
        }
    }
}

/* Enough for one pass over `bytes`, where a block can have so many. */
static inline uint32_t threads_for(uint64_t bytes)
{
    return smaller(MOST_THREADS,
                   round_up(larger(1, divide_up(bytes, TILE_PACKS * PACK_BYTES)), WARP_THREADS));
}
