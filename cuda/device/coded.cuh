/*
 * Copies and reductions whose slots are coded. A thread takes one block of 32 elements from its sources to
 * its destinations, so it needs no other thread. The bits are those of host/reduce/coded.h.
 */
#pragma once

#include "base/codec.h"
#include "cuda/device/arithmetic.cuh"
#include "cuda/device/part.cuh"

/* A tile of widened 16-bit floats has a block's lanes in their order. */
static_assert(sizeof(Tile) == sizeof(lanes), "a tile holds a block");

template <typename To, typename From> static __device__ __forceinline__ To same_bits(const From &from)
{
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

/* One thread's block of a move. */
struct BlockPlace {
    coding how;
    uint32_t bytes; /* of the move, in the caller's buffers */
    uint32_t count; /* of the move's blocks */
    uint32_t index;

    /* Calls use(access, packs) for the packs of the block in a caller's buffer. */
    template <typename Use> __device__ __forceinline__ void each_access(Tile &tile, Use use) const
    {
        uint32_t start = index * coding_block_bytes(how);
        use(StridedAccess<TILE_PACKS>{start, PACK_BYTES, bytes}, tile.packs);
        if (how.dtype == SHMCCL_FLOAT32)
            use(StridedAccess<TILE_PACKS>{start + TILE_PACKS * PACK_BYTES, PACK_BYTES, bytes},
                tile.packs + TILE_PACKS);
    }
};

static __device__ __forceinline__ Tile load_input(const BlockPlace &place, const char *input)
{
    Tile tile = {};
    place.each_access(tile, [&](auto access, Pack *packs) { access.load(input, packs); });
    if (place.how.dtype == SHMCCL_FLOAT16)
        widen(SHMCCL_FLOAT16, tile);
    else if (place.how.dtype == SHMCCL_BFLOAT16)
        widen(SHMCCL_BFLOAT16, tile);
    return tile;
}

/* A lossless block is not rounded, since that would change a signalling NaN. */
static __device__ __forceinline__ void store_output(const BlockPlace &place, Tile tile, char *output)
{
    if (place.how.format == FORMAT_LOSSLESS)
        narrow_as<uint16_t>(tile, [](uint32_t bits) { return static_cast<uint16_t>(bits >> 16); });
    else if (place.how.dtype == SHMCCL_FLOAT16)
        narrow(SHMCCL_FLOAT16, tile);
    else if (place.how.dtype == SHMCCL_BFLOAT16)
        narrow(SHMCCL_BFLOAT16, tile);
    place.each_access(tile, [&](auto access, Pack *packs) { access.store(output, packs); });
}

/* The fixed part takes one trip, and a spill a second. `spill` is the slot's address for that. */
static __device__ __forceinline__ block load_block(const BlockPlace &place, const char *slot,
                                                   const char *spill)
{
    auto format = static_cast<slot_format>(place.how.format);
    auto plane_at = [&](const char *base, int plane) {
        return *reinterpret_cast<const uint4 *>(base +
                                                slot_plane_offset(format, place.count, place.index, plane));
    };
    uint4 planes[MOST_PLANES] = {};
    block loaded = {};
    const char *header = slot + slot_header_offset(format, place.count, place.index);
#pragma unroll
    for (int plane = 0; plane < MOST_PLANES; plane++)
        if (plane < format_planes(format))
            planes[plane] = plane_at(slot, plane);
    if (format_has_scales(format))
        loaded.header = *reinterpret_cast<const uint16_t *>(header);
    if (format == FORMAT_LOSSLESS)
        loaded.header = *reinterpret_cast<const uint8_t *>(header);
    if (block_spills(format, loaded.header))
        planes[SPILL_PLANE] = plane_at(spill, SPILL_PLANE);
    memcpy(loaded.words, planes, sizeof planes);
    return loaded;
}

static __device__ __forceinline__ void store_block(const BlockPlace &place, const block &coded, char *slot,
                                                   char *spill)
{
    auto format = static_cast<slot_format>(place.how.format);
    uint4 planes[MOST_PLANES];
    memcpy(planes, coded.words, sizeof planes);
#pragma unroll
    for (int plane = 0; plane < MOST_PLANES; plane++) {
        bool is_fixed = plane < format_planes(format);
        if (is_fixed || block_spills(format, coded.header))
            *reinterpret_cast<uint4 *>((is_fixed ? slot : spill) +
                                       slot_plane_offset(format, place.count, place.index, plane)) =
                planes[plane];
    }
    char *header = slot + slot_header_offset(format, place.count, place.index);
    if (format_has_scales(format))
        *reinterpret_cast<uint16_t *>(header) = static_cast<uint16_t>(coded.header);
    if (format == FORMAT_LOSSLESS)
        *reinterpret_cast<uint8_t *>(header) = static_cast<uint8_t>(coded.header);
}

/* Calls `use` with the format as a constant. All threads take the same branch. */
template <typename Use> static __device__ __forceinline__ void with_format(uint8_t format, Use use)
{
    if (format == FORMAT_INT8)
        use(FORMAT_INT8);
    else if (format == FORMAT_INT4)
        use(FORMAT_INT4);
    else if (format == FORMAT_LOSSLESS)
        use(FORMAT_LOSSLESS);
    else
        use(FORMAT_BFLOAT16);
}

static __device__ __forceinline__ block encode_tile(const BlockPlace &place, const Tile &tile, uint32_t seed)
{
    lanes values = same_bits<lanes>(tile);
    block coded = {};
    with_format(place.how.format, [&](slot_format format) {
        block_encode(format, &values, seed + place.index * BLOCK_ELEMENTS, &coded);
    });
    return coded;
}

static __device__ __forceinline__ Tile decode_tile(const BlockPlace &place, const block &coded)
{
    lanes values;
    with_format(place.how.format, [&](slot_format format) { block_decode(format, &coded, &values); });
    return same_bits<Tile>(values);
}

/* A move has the caller's input among its sources at most once. Coding it first keeps few registers live. */
static __device__ __forceinline__ block encode_input(const BlockPlace &place, const Part *from,
                                                     const Part *last)
{
#pragma unroll 1
    while (from < last && from->is_from_slot)
        from++;
    return from->is_from_slot ? block{} : encode_tile(place, load_input(place, from->source), from->seed);
}

/* A rank adds its own share in coded form too, as its peers do. */
static __device__ __forceinline__ block fetch_block(const BlockPlace &place, const Part &from,
                                                    const block &own)
{
    return from.is_from_slot ? load_block(place, from.source, from.source + from.source_spill_shift) : own;
}

/* Whatever the caller's type, the tile has 32 float32 values, as a widened tile of bfloat16 does. */
static __device__ __forceinline__ void add_block(arithmetic how, Tile &total, Tile next, const Part &from,
                                                 bool is_first)
{
    if (how.op == OP_SCALED_SUM)
        apply<Multiply>(SHMCCL_BFLOAT16, next, from.scale);
    if (is_first)
        total = next;
    else
        combine(SHMCCL_BFLOAT16, how.op, total, next);
}

static __device__ __forceinline__ void finish_total(arithmetic how, Tile &total)
{
    if (how.op == SHMCCL_AVG && how.divisor > 1)
        apply<Divide>(SHMCCL_BFLOAT16, total, static_cast<int>(how.divisor));
    if (how.format != FORMAT_LOSSLESS)
        return;
    narrow(SHMCCL_BFLOAT16, total);
    widen(SHMCCL_BFLOAT16, total);
}

/* The parts from `first` to `last` are the sources, and the last has the destinations. */
static __device__ __forceinline__ void move_block(const Part *first, const Part *last, arithmetic how,
                                                  const BlockPlace &place)
{
    block coded = encode_input(place, first, last);
    Tile total = {};
    if (how.reduces) {
#pragma unroll 1
        for (const Part *from = first; from <= last; from++)
            add_block(how, total, decode_tile(place, fetch_block(place, *from, coded)), *from, from == first);
        finish_total(how, total);
    }
    if (!how.reduces || how.codes_result) {
        coded =
            how.reduces ? encode_tile(place, total, last->result_seed) : fetch_block(place, *first, coded);
#pragma unroll 1
        for (uint32_t index = 0; index < last->slot_count; index++)
            store_block(place, coded, last->slots[index], last->slots[index] + last->slot_spill_shift);
        if (!last->output)
            return;
        total = decode_tile(place, coded);
    }
    store_output(place, total, last->output);
}

/*
 * For thread `thread` of `thread_count`. The blocks of a batch of copies are spread over the threads
 * together, so that all parts are in flight at once. No part is longer than `longest`.
 */
static __device__ __noinline__ void run_coded(const Part *parts, int part_count, uint32_t longest,
                                              arithmetic how, uint32_t thread, uint32_t thread_count)
{
    coding coded_as = {how.format, how.dtype};
    uint32_t most = coding_blocks(coded_as, longest);
    for (uint32_t item = thread; item < most * (how.reduces ? 1 : part_count); item += thread_count) {
        const Part *first = parts + item / most;
        const Part *last = how.reduces ? parts + part_count - 1 : first;
        BlockPlace place = {coded_as, last->bytes,
                            static_cast<uint32_t>(coding_blocks(coded_as, last->bytes)), item % most};
        if (place.index < place.count)
            move_block(first, last, how, place);
    }
}
