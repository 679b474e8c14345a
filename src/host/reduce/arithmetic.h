/*
 * The arithmetic of the reductions, on vectors of VECTOR_BYTES, which the including file defines. Every
 * function here is inlined into a caller whose type and operation are constants, so its switches vanish.
 */
#pragma once

#include "base/types.h"

#include <math.h>

#define FOLDED static inline __attribute__((always_inline))
#define LANES(type) __typeof__(__typeof__(type) __attribute__((vector_size(VECTOR_BYTES))))

typedef LANES(uint64_t) vector;
typedef LANES(uint32_t) words;
typedef LANES(int32_t) signed_words;
typedef LANES(float) floats;

/*
 * The types, one a row: the name; its twin, whose functions it shares wherever the sign does not matter; the
 * lane that it is compared in; the lane that it is added and multiplied in; and the type that divides it
 * exactly, which is a float where one is wide enough, since CPUs divide only those in vectors.
 */
#define EACH_INTEGER(X)                           \
    X(INT8, UINT8, int8_t, uint8_t, float)        \
    X(UINT8, UINT8, uint8_t, uint8_t, float)      \
    X(INT16, INT16, int16_t, uint16_t, float)     \
    X(INT32, UINT32, int32_t, uint32_t, double)   \
    X(UINT32, UINT32, uint32_t, uint32_t, double) \
    X(INT64, UINT64, int64_t, uint64_t, int64_t)  \
    X(UINT64, UINT64, uint64_t, uint64_t, uint64_t)
#define EACH_FLOAT(X)                          \
    X(FLOAT16, FLOAT16, float, float, float)   \
    X(BFLOAT16, BFLOAT16, float, float, float) \
    X(FLOAT32, FLOAT32, float, float, float)   \
    X(FLOAT64, FLOAT64, double, double, double)

FOLDED bool is_half(shmccl_dtype dtype)
{
    return dtype == SHMCCL_FLOAT16 || dtype == SHMCCL_BFLOAT16;
}

FOLDED vector choose(vector mask, vector where_set, vector where_clear)
{
    return (mask & where_set) | (~mask & where_clear);
}

/* Set in the lanes that hold a NaN. */
FOLDED vector nan_lanes(shmccl_dtype dtype, vector value)
{
    vector same = value;
    if (dtype == SHMCCL_FLOAT64)
        return (vector)((LANES(double))value != (LANES(double))same);
    if (dtype == SHMCCL_FLOAT32 || is_half(dtype))
        return (vector)((floats)value != (floats)same);
    return (vector){0};
}

/* Set in the lanes where a < b. */
FOLDED vector less(shmccl_dtype dtype, vector a, vector b)
{
    switch (dtype) {
#define LESS(name, twin, ordered, wrapping, quotient) \
    case SHMCCL_##name:                               \
        return (vector)((LANES(ordered))a < (LANES(ordered))b);
        EACH_INTEGER(LESS)
        EACH_FLOAT(LESS) /* NOLINT(bugprone-branch-clone): several types are held in float32 */
    default:
        __builtin_unreachable();
    }
}

FOLDED vector add_or_multiply(shmccl_dtype dtype, bool multiplies, vector a, vector b)
{
    switch (dtype) {
#define ARITHMETIC(name, twin, ordered, wrapping, quotient)                  \
    case SHMCCL_##name:                                                      \
        return (vector)(multiplies ? (LANES(wrapping))a * (LANES(wrapping))b \
                                   : (LANES(wrapping))a + (LANES(wrapping))b);
        EACH_INTEGER(ARITHMETIC) /* NOLINT(bugprone-branch-clone): twins wrap alike */
        EACH_FLOAT(ARITHMETIC)   /* NOLINT(bugprone-branch-clone) */
    default:
        __builtin_unreachable();
    }
}

FOLDED vector combine(shmccl_dtype dtype, shmccl_op op, vector so_far, vector next)
{
    switch (op) {
    case SHMCCL_BAND:
        return so_far & next;
    case SHMCCL_BOR:
        return so_far | next;
    case SHMCCL_BXOR:
        return so_far ^ next;
    case SHMCCL_MIN:
        return choose(less(dtype, next, so_far) | nan_lanes(dtype, next), next, so_far);
    case SHMCCL_MAX:
        return choose(less(dtype, so_far, next) | nan_lanes(dtype, next), next, so_far);
    default:
        return add_or_multiply(dtype, op == SHMCCL_PROD, so_far, next);
    }
}

FOLDED vector scale(shmccl_dtype dtype, vector value, union factor factor)
{
    switch (dtype) {
#define SCALE(name, twin, ordered, wrapping, quotient) \
    case SHMCCL_##name:                                \
        return (vector)((LANES(wrapping))value * (wrapping)factor.bits);
        EACH_INTEGER(SCALE) /* NOLINT(bugprone-branch-clone): twins wrap alike */
    case SHMCCL_FLOAT64:
        return (vector)((LANES(double))value * factor.float64);
    default:
        /* The rounding to bfloat16 relies on NaNs whose low half is zero. */
        return (vector)((floats)value * (isnan(factor.float32) ? NAN : factor.float32));
    }
}

/* Long, and slow in any case, so that inlining would gain nothing. */
#define DEFINE_QUOTIENTS(name, twin, ordered, wrapping, quotient)                  \
    static __attribute__((noinline)) void divide_##name(vector *sums, int divisor) \
    {                                                                              \
        __typeof__(ordered) lanes[VECTOR_BYTES / sizeof(ordered)];                 \
        __builtin_memcpy(lanes, sums, sizeof lanes);                               \
        for (size_t lane = 0; lane < VECTOR_BYTES / sizeof(ordered); lane++)       \
            lanes[lane] = (ordered)((quotient)lanes[lane] / (quotient)divisor);    \
        __builtin_memcpy(sums, lanes, sizeof lanes);                               \
    }
EACH_INTEGER(DEFINE_QUOTIENTS)

/* The reciprocal of a power of two is exact, so that multiplying by it gives the quotient's bits, sooner. */
struct divisor {
    int whole;
    bool is_power_of_two;
    float reciprocal;
};

FOLDED struct divisor divisor_of(int whole)
{
    return (struct divisor){whole, (whole & (whole - 1)) == 0, 1.0F / (float)whole};
}

FOLDED vector divide(shmccl_dtype dtype, vector sums, struct divisor divisor)
{
    switch (dtype) {
#define DIVIDE_INTEGER(name, twin, ordered, wrapping, quotient) \
    case SHMCCL_##name:                                         \
        divide_##name(&sums, divisor.whole);                    \
        return sums;
#define DIVIDE_FLOAT(name, twin, ordered, wrapping, quotient)                                         \
    case SHMCCL_##name:                                                                               \
        return (vector)(divisor.is_power_of_two ? (LANES(ordered))sums * (quotient)divisor.reciprocal \
                                                : (LANES(ordered))sums / (quotient)divisor.whole);
        EACH_INTEGER(DIVIDE_INTEGER)
        EACH_FLOAT(DIVIDE_FLOAT) /* NOLINT(bugprone-branch-clone): several types are held in float32 */
    default:
        __builtin_unreachable();
    }
}
