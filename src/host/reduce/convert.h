/*
 * Converts narrow floats to two vectors of float32 and back. Which element goes to which lane is left open,
 * as long as the way back undoes it. Any type can use its row's converters. bfloat16 has vector code of its
 * own, and so has float16 in a file that defines FLOAT16_WIDEN and FLOAT16_NARROW for half a vector.
 */
#pragma once

#include "host/reduce/arithmetic.h"

/* Elements in the accumulator's type. Only the narrow floats need the second vector. */
struct widened {
    vector first;
    vector second;
};

#define WIDENED_LANES (sizeof(struct widened) / sizeof(float))
#define HIGH_HALF 0xffff0000U

/* The low half of each word of `low`, beside the high half of each word of `high`. */
FOLDED vector join_halves(word_lanes low, word_lanes high)
{
#ifdef JOIN_HALVES
    return (vector)JOIN_HALVES(low, high);
#else
    return (vector)((low & ~HIGH_HALF) | (high & HIGH_HALF));
#endif
}

/*
 * A NaN needs no care: it comes from a bfloat16 input or is the CPU's default one, so its low half is zero
 * and it is not rounded up.
 */
FOLDED vector narrow_bfloat16(struct widened values)
{
    word_lanes first = (word_lanes)values.first, second = (word_lanes)values.second;
    LANES(uint16_t) kept = (LANES(uint16_t))join_halves(first >> 16, second);
    LANES(uint16_t) dropped = (LANES(uint16_t))join_halves(first, second << 16);
#ifdef SUBTRACT_TO_ZERO
    /* The top bit is set above the midpoint, and on it if the kept half is odd. */
    return (vector)(kept + ((LANES(uint16_t))SUBTRACT_TO_ZERO(dropped, ~kept & 1) >> 15));
#else
    /* Positive above the midpoint, and on it if the kept half is odd. */
    LANES(int16_t) excess = (LANES(int16_t))((dropped ^ 0x8000) | (kept & 1));
    return (vector)(kept - (LANES(uint16_t))(excess > 0));
#endif
}

/* Compilers vectorise these loops, but not once they are inlined into the unrolled reductions. */
// NOLINTBEGIN(bugprone-macro-parentheses): `type` names a type
#define DEFINE_CONVERTERS(NAME, name, type, widen, narrow)                                                   \
    static __attribute__((noinline, unused)) void widen_##NAME(const void *restrict from, void *restrict to) \
    {                                                                                                        \
        typedef uint32_t __attribute__((may_alias)) bits;                                                    \
        typedef type __attribute__((may_alias)) stored;                                                      \
        for (size_t lane = 0; lane < WIDENED_LANES; lane++)                                                  \
            ((bits *)to)[lane] = widen(((const stored *)from)[lane]);                                        \
    }                                                                                                        \
    static                                                                                                   \
        __attribute__((noinline, unused)) void narrow_##NAME(const void *restrict from, void *restrict to)   \
    {                                                                                                        \
        typedef uint32_t __attribute__((may_alias)) bits;                                                    \
        typedef type __attribute__((may_alias)) stored;                                                      \
        for (size_t lane = 0; lane < WIDENED_LANES; lane++)                                                  \
            ((stored *)to)[lane] = narrow(((const bits *)from)[lane]);                                       \
    }
// NOLINTEND(bugprone-macro-parentheses)
EACH_NARROW_TYPE(DEFINE_CONVERTERS)

/* From the stored form to the accumulator's. */
FOLDED struct widened widen(shmccl_dtype dtype, vector stored)
{
    struct widened values = {stored, stored};
    if (dtype == SHMCCL_BOOL)
        values.first = (vector)(((LANES(uint8_t))stored != 0) & 1);
    if (dtype == SHMCCL_BFLOAT16)
        return (struct widened){(vector)((word_lanes)stored << 16), (vector)((word_lanes)stored & HIGH_HALF)};
#ifdef FLOAT16_WIDEN
    if (dtype == SHMCCL_FLOAT16)
        return (struct widened){(vector)FLOAT16_WIDEN(stored, 0), (vector)FLOAT16_WIDEN(stored, 1)};
#endif
#define WIDEN(NAME, ...)        \
    if (dtype == SHMCCL_##NAME) \
        widen_##NAME(&stored, &values);
    EACH_NARROW_TYPE(WIDEN)
    return values;
}

FOLDED vector narrow(shmccl_dtype dtype, struct widened values)
{
    vector stored = values.first;
    if (dtype == SHMCCL_BFLOAT16)
        return narrow_bfloat16(values);
#ifdef FLOAT16_NARROW
    if (dtype == SHMCCL_FLOAT16)
        return (vector)FLOAT16_NARROW(values.first, values.second);
#endif
#define NARROW_LANES(NAME, ...) \
    if (dtype == SHMCCL_##NAME) \
        narrow_##NAME(&values, &stored);
    EACH_NARROW_TYPE(NARROW_LANES)
    return stored;
}
