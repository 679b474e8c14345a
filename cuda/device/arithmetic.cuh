/*
 * Reductions on packs, to the bit as host/reduce/reduce.h defines them.
 *
 * Type and operation are branches that all threads take alike, once for 64 bytes, rather than template
 * arguments. So there is one kernel to compile, load and check instead of one for each pair.
 */
#pragma once

#include "base/bfloat16.h"
#include "base/types.h"
#include "cuda/device/pack.cuh"

#include <cuda/std/type_traits>
#include <cuda_fp16.h>

constexpr int TILE_PACKS = 4;

/* What a thread holds. The second half is used by 16-bit floats, once widened, for their odd elements. */
struct Tile {
    Pack packs[2 * TILE_PACKS];
};

/* Wrapping operations do not depend on the sign. */
template <typename T, bool = cuda::std::is_integral<T>::value> struct Wrapping {
    using Type = T;
};
template <typename T> struct Wrapping<T, true> {
    using Type = cuda::std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
};

struct Add {
    static constexpr bool heeds_sign = false;
    template <typename T> __device__ static T apply(T a, T b)
    {
        return static_cast<T>(static_cast<typename Wrapping<T>::Type>(a) + b);
    }
};

struct Multiply {
    static constexpr bool heeds_sign = false;
    template <typename T> __device__ static T apply(T a, T b)
    {
        return static_cast<T>(static_cast<typename Wrapping<T>::Type>(a) * b);
    }
};

struct Divide {
    static constexpr bool heeds_sign = true;
    template <typename T> __device__ static T apply(T a, T b)
    {
        return static_cast<T>(a / b);
    }
};

template <bool IsMax> struct Extreme {
    static constexpr bool heeds_sign = true;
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

template <typename Op, typename Signed, typename Operand>
static __device__ __forceinline__ void apply_as_integer(bool is_signed, Tile &tile, const Operand &operand)
{
    if (Op::heeds_sign && is_signed)
        apply_as<Op, Signed>(tile, operand);
    else
        apply_as<Op, cuda::std::make_unsigned_t<Signed>>(tile, operand);
}

template <typename Op, typename Operand>
static __device__ __forceinline__ void apply(int dtype, Tile &tile, const Operand &operand)
{
    switch (dtype) {
    case SHMCCL_FLOAT16:
    case SHMCCL_BFLOAT16:
        apply_as<Op, float>(tile, operand, TILE_PACKS);
        [[fallthrough]];
    case SHMCCL_FLOAT32:
        return apply_as<Op, float>(tile, operand);
    case SHMCCL_FLOAT64:
        return apply_as<Op, double>(tile, operand);
    case SHMCCL_INT16:
        return apply_as<Op, int16_t>(tile, operand);
    case SHMCCL_INT32:
    case SHMCCL_UINT32:
        return apply_as_integer<Op, int32_t>(dtype == SHMCCL_INT32, tile, operand);
    case SHMCCL_INT64:
    case SHMCCL_UINT64:
        return apply_as_integer<Op, int64_t>(dtype == SHMCCL_INT64, tile, operand);
    default:
        return apply_as_integer<Op, int8_t>(dtype == SHMCCL_INT8, tile, operand);
    }
}

/* Calls use(word, its partner in the second half, the same word of `other`). */
template <typename Use>
static __device__ __forceinline__ void each_word(Tile &tile, const Tile &other, Use use)
{
#pragma unroll
    for (int pack = 0; pack < TILE_PACKS; pack++)
#pragma unroll
        for (int word = 0; word < 4; word++)
            use(tile.packs[pack].words[word], tile.packs[TILE_PACKS + pack].words[word],
                other.packs[pack].words[word]);
}

static __device__ __forceinline__ void combine(int dtype, int op, Tile &tile, const Tile &next)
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
        return each_word(tile, next, [](uint32_t &word, uint32_t &, uint32_t other) { word &= other; });
    case SHMCCL_BOR:
        return each_word(tile, next, [](uint32_t &word, uint32_t &, uint32_t other) { word |= other; });
    case SHMCCL_BXOR:
        return each_word(tile, next, [](uint32_t &word, uint32_t &, uint32_t other) { word ^= other; });
    default:
        return apply<Add>(dtype, tile, next);
    }
}

/* From memory's form to the one that is combined. */
static __device__ __forceinline__ void widen(int dtype, Tile &tile)
{
    if (dtype == SHMCCL_FLOAT16)
        each_word(tile, tile, [](uint32_t &even, uint32_t &odd, uint32_t both) {
            even = __float_as_uint(__half2float(__ushort_as_half(static_cast<uint16_t>(both))));
            odd = __float_as_uint(__half2float(__ushort_as_half(static_cast<uint16_t>(both >> 16))));
        });
    else if (dtype == SHMCCL_BFLOAT16)
        each_word(tile, tile, [](uint32_t &even, uint32_t &odd, uint32_t both) {
            even = both << 16;
            odd = both & 0xffff0000u;
        });
    else if (dtype == SHMCCL_BOOL)
        each_word(tile, tile, [](uint32_t &truths, uint32_t &, uint32_t bytes) {
            truths = (((bytes & 0x7f7f7f7fu) + 0x7f7f7f7fu) | bytes) >> 7 & 0x01010101u;
        });
}

static __device__ __forceinline__ uint32_t to_float16(uint32_t bits)
{
    return __half_as_ushort(__float2half_rn(__uint_as_float(bits)));
}

static __device__ __forceinline__ void narrow(int dtype, Tile &tile)
{
    if (dtype == SHMCCL_FLOAT16)
        each_word(tile, tile, [](uint32_t &both, uint32_t &odd, uint32_t even) {
            both = to_float16(even) | to_float16(odd) << 16;
        });
    else if (dtype == SHMCCL_BFLOAT16)
        each_word(tile, tile, [](uint32_t &both, uint32_t &odd, uint32_t even) {
            both = bfloat16_narrow(even) | uint32_t{bfloat16_narrow(odd)} << 16;
        });
}
