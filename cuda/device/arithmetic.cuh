/*
 * Reductions on packs, to the bit as host/reduce/reduce.h defines them.
 *
 * Type and operation are branches that all threads take alike, once for 64 bytes, rather than template
 * arguments. So there is one kernel to compile, load and check instead of one for each pair.
 */
#pragma once

#include "base/types.h"
#include "cuda/device/kernels.h"
#include "cuda/device/pack.cuh"

#include <cuda/std/type_traits>
#include <cuda_fp16.h>

constexpr int TILE_PACKS = 4;

/* What a thread holds. Loads and stores use the first half, and widened narrow floats fill both. */
struct Tile {
    Pack packs[2 * TILE_PACKS];
};

/* Integers are added and multiplied as unsigned words, which wrap whatever the sign. */
template <typename T>
using Wrapping = cuda::std::conditional_t<cuda::std::is_integral_v<T>,
                                          cuda::std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>, T>;

struct Add {
    static constexpr bool depends_on_sign = false;
    template <typename T> __device__ static T apply(T a, T b)
    {
        return static_cast<T>(static_cast<Wrapping<T>>(a) + b);
    }
};

struct Multiply {
    static constexpr bool depends_on_sign = false;
    template <typename T> __device__ static T apply(T a, T b)
    {
        return static_cast<T>(static_cast<Wrapping<T>>(a) * b);
    }
};

struct Divide {
    static constexpr bool depends_on_sign = true;
    template <typename T> __device__ static T apply(T a, T b)
    {
        return static_cast<T>(a / b);
    }
};

template <bool IsMax> struct Extreme {
    static constexpr bool depends_on_sign = true;
    template <typename T> __device__ static T apply(T a, T b)
    {
        return (IsMax ? b > a : b < a) || b != b ? b : a;
    }
};

/* The second operand is a tile, or one value for every element. */
template <typename T> static __device__ __forceinline__ T element_of(const Tile &tile, int pack, int lane)
{
    T lanes[PACK_BYTES / sizeof(T)];
    memcpy(lanes, &tile.packs[pack], PACK_BYTES);
    return lanes[lane];
}

template <typename T> static __device__ __forceinline__ T element_of(const factor &scalar, int, int)
{
    T value;
    memcpy(&value, &scalar, sizeof value);
    return value;
}

template <typename T> static __device__ __forceinline__ T element_of(int whole, int, int)
{
    return static_cast<T>(whole);
}

static __device__ __forceinline__ void rotate(Tile &tile, const Pack &last)
{
#pragma unroll
    for (int pack = 0; pack < TILE_PACKS - 1; pack++)
        tile.packs[pack] = tile.packs[pack + 1];
    tile.packs[TILE_PACKS - 1] = last;
}

template <typename Op, typename T, typename Operand>
static __device__ __forceinline__ Pack apply_to_pack(const Tile &tile, const Operand &operand, int pack)
{
    T lanes[PACK_BYTES / sizeof(T)];
    memcpy(lanes, &tile.packs[pack], PACK_BYTES);
#pragma unroll
    for (int lane = 0; lane < static_cast<int>(PACK_BYTES / sizeof(T)); lane++)
        lanes[lane] = Op::apply(lanes[lane], element_of<T>(operand, pack, lane));
    Pack result;
    memcpy(&result, lanes, PACK_BYTES);
    return result;
}

/*
 * For integers of 8 and 16 bits. Each lane takes a register of its own, and a whole tile of them at once
 * makes ptxas spill. So this loop is not unrolled, and the packs rotate: an index would move them to local
 * memory.
 */
template <typename Op, typename T, typename Operand>
static __device__ __forceinline__ void apply_pack_by_pack(Tile &tile, Operand operand)
{
#pragma unroll 1
    for (int turn = 0; turn < TILE_PACKS; turn++) {
        rotate(tile, apply_to_pack<Op, T>(tile, operand, 0));
        if constexpr (cuda::std::is_same<Operand, Tile>::value)
            rotate(operand, Pack{});
    }
}

template <typename Op, typename T, typename Operand>
static __device__ __forceinline__ void apply_as(Tile &tile, const Operand &operand, int first = 0)
{
    if constexpr (sizeof(T) < sizeof(uint32_t)) {
        apply_pack_by_pack<Op, T>(tile, operand);
    } else {
#pragma unroll
        for (int pack = first; pack < first + TILE_PACKS; pack++)
            tile.packs[pack] = apply_to_pack<Op, T>(tile, operand, pack);
    }
}

template <typename Op, typename Operand>
static __device__ __forceinline__ void apply(shmccl_dtype dtype, Tile &tile, const Operand &operand)
{
    if (dtype_is_narrow(dtype))
        apply_as<Op, float>(tile, operand, TILE_PACKS);
    switch (dtype_accumulator(dtype)) {
#define APPLY(NAME, name, type, twin, ...)                                   \
    case SHMCCL_##NAME:                                                      \
        if constexpr (Op::depends_on_sign || SHMCCL_##NAME == SHMCCL_##twin) \
            return apply_as<Op, type>(tile, operand);                        \
        [[fallthrough]];
        EACH_INTEGER_TYPE(APPLY)
        EACH_FLOAT_TYPE(APPLY)
    default:
        __builtin_unreachable();
    }
}

/* Calls use(pack, word) for each word of the first `Packs` packs. */
template <int Packs, typename Use> static __device__ __forceinline__ void each_word(Use use)
{
#pragma unroll
    for (int pack = 0; pack < Packs; pack++)
#pragma unroll
        for (int word = 0; word < 4; word++)
            use(pack, word);
}

template <typename Use>
static __device__ __forceinline__ void apply_bitwise(Tile &tile, const Tile &next, Use use)
{
    each_word<TILE_PACKS>(
        [&](int pack, int word) { use(tile.packs[pack].words[word], next.packs[pack].words[word]); });
}

static __device__ __forceinline__ void combine(shmccl_dtype dtype, int op, Tile &tile, const Tile &next)
{
    if (dtype == SHMCCL_BOOL && op != SHMCCL_BXOR)
        op = op == SHMCCL_SUM || op == SHMCCL_MAX || op == SHMCCL_BOR ? SHMCCL_BOR : SHMCCL_BAND;
    switch (op) {
    case SHMCCL_PROD:
        return apply<Multiply>(dtype, tile, next);
    case SHMCCL_MIN:
        return apply<Extreme<false>>(dtype, tile, next);
    case SHMCCL_MAX:
        return apply<Extreme<true>>(dtype, tile, next);
    case SHMCCL_BAND:
        return apply_bitwise(tile, next, [](uint32_t &word, uint32_t other) { word &= other; });
    case SHMCCL_BOR:
        return apply_bitwise(tile, next, [](uint32_t &word, uint32_t other) { word |= other; });
    case SHMCCL_BXOR:
        return apply_bitwise(tile, next, [](uint32_t &word, uint32_t other) { word ^= other; });
    default:
        return apply<Add>(dtype, tile, next);
    }
}

/* The packs of stored elements that fill a tile once they are widened. */
static __device__ __forceinline__ int stored_packs(shmccl_dtype dtype)
{
    return dtype_is_narrow(dtype) ? 2 * TILE_PACKS * dtype_size(dtype) / sizeof(float) : TILE_PACKS;
}

/* Element e of a stored word goes to the same word, e times as many packs on as were stored. */
template <typename Stored, typename Widen>
static __device__ __forceinline__ void widen_as(Tile &tile, Widen widen)
{
    constexpr int ELEMENTS = sizeof(uint32_t) / sizeof(Stored);
    constexpr int PACKS = 2 * TILE_PACKS / ELEMENTS;
    each_word<PACKS>([&](int pack, int word) {
        uint32_t stored = tile.packs[pack].words[word];
#pragma unroll
        for (int element = 0; element < ELEMENTS; element++)
            tile.packs[element * PACKS + pack].words[word] =
                widen(static_cast<Stored>(stored >> 32 / ELEMENTS * element));
    });
}

template <typename Stored, typename Narrow>
static __device__ __forceinline__ void narrow_as(Tile &tile, Narrow narrow)
{
    constexpr int ELEMENTS = sizeof(uint32_t) / sizeof(Stored);
    constexpr int PACKS = 2 * TILE_PACKS / ELEMENTS;
    each_word<PACKS>([&](int pack, int word) {
        uint32_t stored = 0;
#pragma unroll
        for (int element = 0; element < ELEMENTS; element++)
            stored |= uint32_t{narrow(tile.packs[element * PACKS + pack].words[word])}
                      << 32 / ELEMENTS * element;
        tile.packs[pack].words[word] = stored;
    });
}

/* From the stored form to the accumulator's. float16 has instructions that stand in for its converters. */
static __device__ __forceinline__ void widen(shmccl_dtype dtype, Tile &tile)
{
    if (dtype == SHMCCL_BOOL)
        return apply_bitwise(tile, tile, [](uint32_t &truths, uint32_t bytes) {
            truths = (((bytes & 0x7f7f7f7fu) + 0x7f7f7f7fu) | bytes) >> 7 & 0x01010101u;
        });
    if (dtype == SHMCCL_FLOAT16)
        return widen_as<uint16_t>(
            tile, [](uint16_t stored) { return __float_as_uint(__half2float(__ushort_as_half(stored))); });
#define WIDEN(NAME, name, type, widen, narrow) \
    if (dtype == SHMCCL_##NAME)                \
        return widen_as<type>(tile, [](type stored) { return widen(stored); });
    EACH_NARROW_TYPE(WIDEN)
}

static __device__ __forceinline__ void narrow(shmccl_dtype dtype, Tile &tile)
{
    if (dtype == SHMCCL_FLOAT16)
        return narrow_as<uint16_t>(
            tile, [](uint32_t bits) { return __half_as_ushort(__float2half_rn(__uint_as_float(bits))); });
#define NARROW(NAME, name, type, widen, narrow) \
    if (dtype == SHMCCL_##NAME)                 \
        return narrow_as<type>(tile, [](uint32_t bits) { return narrow(bits); });
    EACH_NARROW_TYPE(NARROW)
}

/* Takes the next source, in its stored form, into the total. */
static __device__ __forceinline__ void accumulate(arithmetic how, Tile &total, Tile &next,
                                                  const factor &scale, bool is_first)
{
    auto dtype = static_cast<shmccl_dtype>(how.dtype);
    widen(dtype, next);
    if (how.op == OP_SCALED_SUM)
        apply<Multiply>(dtype, next, scale);
    if (is_first)
        total = next;
    else
        combine(dtype, how.op, total, next);
}

/* Leaves the total in its stored form. */
static __device__ __forceinline__ void finish(arithmetic how, Tile &total)
{
    auto dtype = static_cast<shmccl_dtype>(how.dtype);
    if (how.op == SHMCCL_AVG && how.divisor > 1)
        apply<Divide>(dtype, total, static_cast<int>(how.divisor));
    narrow(dtype, total);
}
