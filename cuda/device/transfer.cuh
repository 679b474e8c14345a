/*
 * The data movement of a batch of copies or of one reduction, by all threads of a block.
 *
 * It has three forms. The lean one serves aligned copies, and sums of the types that models train in, with
 * few enough registers to run beside the backward pass. The general one serves all other exact slots, and the
 * coded one those that are not exact.
 */
#pragma once

#include "cuda/device/coded.cuh"
#include "cuda/device/float_sum.cuh"
#include "cuda/device/signal.cuh"

constexpr uint32_t MOST_THREADS = 256;

enum Form {
    GENERAL,
    LEAN,
    CODED
};

/* The threads that an SM's 64 Ki registers must hold, which leaves each 128, 64 or 168 of them. */
#define FORM_BOUNDS(form) \
    __launch_bounds__((form) == CODED ? 384 : MOST_THREADS, (form) == LEAN ? 4 : (form) == GENERAL ? 2 : 1)

/* In shared memory. No pointer is __restrict__: that would allow loads that do not see a peer's writes. */
struct Transfer {
    Part parts[GPU_RANKS];
    int part_count;
    uint32_t longest;
    struct arithmetic arithmetic;
};

static inline bool is_lean_arithmetic(bool reduces, uint8_t dtype, uint8_t op)
{
    return !reduces || is_float_sum(dtype, op);
}

/* ---- The general form: one source at a time, four packs in flight ---- */

using TileAccess = StridedAccess<TILE_PACKS>;

static __device__ __forceinline__ void run_general_parts(const Transfer &transfer, int first, int last)
{
    const arithmetic how = transfer.arithmetic;
    auto dtype = static_cast<shmccl_dtype>(how.dtype);
    const Part &to = transfer.parts[last];
    uint32_t stride = blockDim.x * PACK_BYTES;
    uint32_t pass = stride * (how.reduces ? stored_packs(dtype) : TILE_PACKS);
    for (uint32_t start = 0; start + threadIdx.x * PACK_BYTES < to.bytes; start += pass) {
        TileAccess access = {start + threadIdx.x * PACK_BYTES, stride, min(to.bytes, start + pass)};
        Tile total = {};
        for (int index = first; index <= last; index++) {
            const Part &from = transfer.parts[index];
            Tile next = {};
            access.padded(from.is_from_slot).load(from.source, next.packs);
            if (how.reduces)
                accumulate(how, total, next, from.scale, index == first);
            else
                total = next;
        }
        if (how.reduces)
            finish(how, total);
        for (uint32_t index = 0; index < to.slot_count + (to.output != nullptr); index++)
            access.padded(index < to.slot_count)
                .store(index < to.slot_count ? to.slots[index] : to.output, total.packs);
    }
}

static __device__ __noinline__ void run_general(const Transfer &transfer)
{
    for (int first = 0, last; first < transfer.part_count; first = last + 1) {
        last = transfer.arithmetic.reduces ? transfer.part_count - 1 : first;
        run_general_parts(transfer, first, last);
    }
}

/* ---- The lean form: eight packs in flight, from all sources at once ---- */

constexpr int LEAN_PACKS = 8;

static __device__ __forceinline__ uint32_t whole_bytes(const Part &part)
{
    return part.bytes - part.bytes % PACK_BYTES;
}

/* A thread goes through the parts at one offset, and then on to its next offset. */
struct Place {
    int part;
    uint32_t offset;

    __device__ __forceinline__ void advance(int part_count)
    {
        bool is_last = ++part == part_count;
        offset += is_last ? blockDim.x * PACK_BYTES : 0;
        part = is_last ? 0 : part;
    }
};

static __device__ __forceinline__ void store_lean(Part &to, uint32_t offset, uint4 pack)
{
#pragma unroll 1
    for (uint32_t index = 0; index < to.slot_count; index++)
        *reinterpret_cast<uint4 *>(to.slots[index] + offset) = pack;
    if (to.output)
        *(offset < whole_bytes(to) ? reinterpret_cast<uint4 *>(to.output + offset)
                                   : reinterpret_cast<uint4 *>(&to.tail)) = pack;
}

static __device__ __forceinline__ void run_lean(Transfer &transfer)
{
    const int count = transfer.part_count;
    FloatSum<4> sum;
    for (Place place = {0, threadIdx.x * PACK_BYTES}; place.offset < transfer.longest;) {
        uint4 packs[LEAN_PACKS] = {};
        Place ahead = place;
#pragma unroll
        for (int index = 0; index < LEAN_PACKS; index++, ahead.advance(count)) {
            const Part &from = transfer.parts[ahead.part];
            bool is_whole = from.is_from_slot || ahead.offset < whole_bytes(from);
            if (ahead.offset < from.bytes)
                packs[index] = *(is_whole ? reinterpret_cast<const uint4 *>(from.source + ahead.offset)
                                          : reinterpret_cast<const uint4 *>(&from.tail));
        }
        /* The packs rotate past one copy of the arithmetic. Unrolled, this would need more registers. */
#pragma unroll 1
        for (int turn = 0; turn < LEAN_PACKS && place.offset < transfer.longest;
             turn++, place.advance(count)) {
            uint4 pack = packs[0];
#pragma unroll
            for (int index = 0; index < LEAN_PACKS - 1; index++)
                packs[index] = packs[index + 1];
            Part &part = transfer.parts[place.part];
            if (place.offset >= part.bytes)
                continue;
            if (transfer.arithmetic.reduces) {
                sum.add(transfer.arithmetic.dtype, pack, place.part == 0);
                if (place.part < count - 1)
                    continue;
                pack = sum.finish(transfer.arithmetic);
            }
            store_lean(part, place.offset, pack);
        }
    }
}

/* ---- All forms ---- */

/* For the thread that describes a part, whose source is `rank`'s and begins `offset` bytes into its input. */
static __device__ void seed_part(Part &part, coding how, uint64_t sequence, int rank, uint64_t offset)
{
    part.seed = noise_seed(how, sequence, rank, offset);
    part.result_seed = noise_seed(how, sequence, RESULT_CODER, offset);
    part.source_spill_shift = part.slot_spill_shift = 0;
}

/* For the thread that has described the part, before the block's barrier. */
template <bool IsLean> static __device__ __forceinline__ void begin_part(Part &part)
{
    if (IsLean && !part.is_from_slot)
        part.tail = load_tail(part.source + whole_bytes(part), part.bytes % PACK_BYTES);
}

/*
 * A destination may be one of the sources: each thread reads its packs before it writes them. Coded parts are
 * shared by `block_count` blocks, of which this is number `block`.
 */
template <Form form>
static __device__ __forceinline__ void run_transfer(Transfer &transfer, uint32_t block = 0,
                                                    uint32_t block_count = 1)
{
    if constexpr (form == LEAN)
        run_lean(transfer);
    else if constexpr (form == GENERAL)
        run_general(transfer);
    else
        run_coded(transfer.parts, transfer.part_count, transfer.longest, transfer.arithmetic,
                  block * blockDim.x + threadIdx.x, block_count * blockDim.x);
}

/* For the same thread, after the next barrier. */
template <bool IsLean> static __device__ __forceinline__ void end_part(const Part &part)
{
    if (IsLean && part.output)
        store_tail(part.output + whole_bytes(part), part.tail, part.bytes % PACK_BYTES);
}

/* Enough for one pass over `bytes` with `packs` each, where a block can have so many. */
static inline uint32_t threads_for(uint64_t bytes, uint32_t packs)
{
    return smaller(MOST_THREADS, round_up(larger(1, divide_up(bytes, packs * PACK_BYTES)), WARP_THREADS));
}
