/*
 * A group is the 32-bit lanes that one instruction works on: one in a kernel's thread, eight with AVX2, and
 * else four. C's operators apply to each lane, and these functions do what they cannot. codec.h is written in
 * groups, so that kernels and CPUs run one source.
 */
#pragma once

#include "base/narrow_floats.h"

// NOLINTBEGIN(bugprone-macro-parentheses): `index` is declared
#ifdef __CUDACC__
#define CODEC static __device__ __forceinline__
#define GROUP_LANES 1
#define GROUP_OF(type) type
#define GROUP_CAST(to, from) ((to)(from))
#define GROUP_MASK(comparison) (0U - (comparison))
#define EACH_GROUP(index, lanes) _Pragma("unroll") for (int index = 0; index < (lanes); index++)
#else
#ifdef __AVX2__
#include <immintrin.h>
#define GROUP_LANES 8
#else
#define GROUP_LANES 4
#endif
#define CODEC static inline __attribute__((always_inline))
#define GROUP_OF(type) __typeof__(__typeof__(type) __attribute__((vector_size(4 * GROUP_LANES))))
#define GROUP_CAST(to, from) __builtin_convertvector(from, to)
#define GROUP_MASK(comparison) ((group)(comparison))
#define EACH_GROUP(index, lanes) _Pragma("GCC unroll 8") for (int index = 0; index < GROUPS(lanes); index++)
#endif
// NOLINTEND(bugprone-macro-parentheses)

#define GROUPS(lanes) ((lanes) / GROUP_LANES)

typedef GROUP_OF(uint32_t) group;
typedef GROUP_OF(int32_t) signed_group;
typedef GROUP_OF(float) float_group;

CODEC float_group group_as_floats(group bits)
{
    float_group values;
    memcpy(&values, &bits, sizeof values);
    return values;
}

CODEC group group_as_bits(float_group values)
{
    group bits;
    memcpy(&bits, &values, sizeof bits);
    return bits;
}

CODEC float_group group_to_floats(group wholes)
{
    return GROUP_CAST(float_group, (signed_group)wholes);
}

CODEC group group_of(uint32_t value)
{
    group zeros = {0};
    return zeros + value;
}

/* Comparisons are signed, and give all ones where they hold. */
CODEC group group_less(group a, group b)
{
    return GROUP_MASK((signed_group)a < (signed_group)b);
}

CODEC group group_equal(group a, group b)
{
    return GROUP_MASK(a == b);
}

CODEC group group_choose(group mask, group where_set, group where_clear)
{
    return (mask & where_set) | (~mask & where_clear);
}

#define LOW_NIBBLES 0x0f0f0f0fU

#if GROUP_LANES == 8

CODEC group group_max(group a, group b)
{
    return (group)_mm256_max_epi32((__m256i)a, (__m256i)b);
}

CODEC group group_min(group a, group b)
{
    return (group)_mm256_min_epi32((__m256i)a, (__m256i)b);
}

CODEC group swap_halves(group lanes)
{
    return (group)_mm256_permute4x64_epi64((__m256i)lanes, 0x4e);
}

CODEC uint32_t group_largest(group lanes)
{
    lanes = group_max(lanes, swap_halves(lanes));
    lanes = group_max(lanes, (group)_mm256_shuffle_epi32((__m256i)lanes, 0x4e));
    return group_max(lanes, (group)_mm256_shuffle_epi32((__m256i)lanes, 0xb1))[0];
}

CODEC void transpose_nibbles(group *words)
{
    const group kept = {LOW_NIBBLES,  LOW_NIBBLES,  LOW_NIBBLES,  LOW_NIBBLES,
                        ~LOW_NIBBLES, ~LOW_NIBBLES, ~LOW_NIBBLES, ~LOW_NIBBLES};
    group other = swap_halves(*words);
    *words = group_choose(kept, *words,
                          (group)_mm256_blend_epi32((__m256i)(other << 4), (__m256i)(other >> 4), 0xf0));
}

#else

CODEC group group_max(group a, group b)
{
    return group_choose(group_less(a, b), b, a);
}

CODEC group group_min(group a, group b)
{
    return group_choose(group_less(a, b), a, b);
}

/* Of its lanes. */
CODEC uint32_t group_largest(group lanes)
{
    int32_t each[GROUP_LANES];
    memcpy(each, &lanes, sizeof lanes);
    for (int lane = 1; lane < GROUP_LANES; lane++)
        each[0] = each[lane] > each[0] ? each[lane] : each[0];
    return (uint32_t)each[0];
}

/* Of 8 words, the first four get all the low nibbles and the others the high ones. Twice undoes it. */
CODEC void transpose_nibbles(group *words)
{
    EACH_GROUP (index, 4) {
        group first = words[index], second = words[index + GROUPS(4)];
        words[index] = (first & LOW_NIBBLES) | (second & LOW_NIBBLES) << 4;
        words[index + GROUPS(4)] = (first >> 4 & LOW_NIBBLES) | (second & ~LOW_NIBBLES);
    }
}

#endif

/* The numbers of the lanes in group `index`. */
CODEC group group_numbers(int index)
{
    uint32_t each[GROUP_LANES];
    group numbers;
    for (int lane = 0; lane < GROUP_LANES; lane++)
        each[lane] = (uint32_t)(index * GROUP_LANES + lane);
    memcpy(&numbers, each, sizeof numbers);
    return numbers;
}
