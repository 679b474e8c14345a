/*
 * The arithmetic of the reductions, on vectors of VECTOR_BYTES, which the including file defines. Every
 * function here is inlined into a caller whose type and operation are constants, so its switches vanish.
 * `dtype` is an accumulator's type.
 */
#pragma once

#include "base/types.h"

#include <math.h>

#define FOLDED static inline __attribute__((always_inline))
#define LANES(type) __typeof__(__typeof__(type) __attribute__((vector_size(VECTOR_BYTES))))

typedef LANES(uint64_t) vector;
typedef LANES(uint32_t) word_lanes;
typedef LANES(float) floats;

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
    if (dtype == SHMCCL_FLOAT32)
        return (vector)((floats)value != (floats)same);
    return (vector){0};
}

/* Set in the lanes where a < b. */
FOLDED vector less(shmccl_dtype dtype, vector a, vector b)
{
    switch (dtype) {
#define LESS(NAME, name, type, twin, wrapping, quotient) \
    case SHMCCL_##NAME:                                  \
        return (vector)((LANES(type))a < (LANES(type))b);
        EACH_INTEGER_TYPE(LESS)
        EACH_FLOAT_TYPE(LESS)
    default:
        __builtin_unreachable();
    }
}

FOLDED vector add_or_multiply(shmccl_dtype dtype, bool multiplies, vector a, vector b)
{
    switch (dtype) {
#define ARITHMETIC(NAME, name, type, twin, wrapping, quotient)               \
    case SHMCCL_##NAME:                                                      \
        return (vector)(multiplies ? (LANES(wrapping))a * (LANES(wrapping))b \
                                   : (LANES(wrapping))a + (LANES(wrapping))b);
        EACH_INTEGER_TYPE(ARITHMETIC) /* NOLINT(bugprone-branch-clone): twins wrap alike */
        EACH_FLOAT_TYPE(ARITHMETIC)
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
#define SCALE(NAME, name, type, twin, wrapping, quotient) \
    case SHMCCL_##NAME:                                   \
        return (vector)((LANES(wrapping))value * (wrapping)factor.bits);
        EACH_INTEGER_TYPE(SCALE) /* NOLINT(bugprone-branch-clone): twins wrap alike */
    case SHMCCL_FLOAT64:
        return (vector)((LANES(double))value * factor.float64);
    default:
        /* The rounding to bfloat16 relies on NaNs whose low half is zero. */
        return (vector)((floats)value * (isnan(factor.float32) ? NAN : factor.float32));
    }
}

/* Integer division is long and slow, so inlining it would gain nothing. */
#define DEFINE_QUOTIENTS(NAME, name, type, twin, wrapping, quotient)               \
    static __attribute__((noinline)) void divide_##NAME(vector *sums, int divisor) \
    {                                                                              \
        __typeof__(type) lanes[VECTOR_BYTES / sizeof(type)];                       \
        __builtin_memcpy(lanes, sums, sizeof lanes);                               \
        for (size_t lane = 0; lane < VECTOR_BYTES / sizeof(type); lane++)          \
            lanes[lane] = (type)((quotient)lanes[lane] / (quotient)divisor);       \
        __builtin_memcpy(sums, lanes, sizeof lanes);                               \
    }
EACH_INTEGER_TYPE(DEFINE_QUOTIENTS)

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
#define DIVIDE_INTEGER(NAME, name, type, twin, wrapping, quotient) \
    case SHMCCL_##NAME:                                            \
        divide_##NAME(&sums, divisor.whole);                       \
        return sums;
#define DIVIDE_FLOAT(NAME, name, type, twin, wrapping, quotient)                                   \
    case SHMCCL_##NAME:                                                                            \
        return (vector)(divisor.is_power_of_two ? (LANES(type))sums * (quotient)divisor.reciprocal \
                                                : (LANES(type))sums / (quotient)divisor.whole);
        EACH_INTEGER_TYPE(DIVIDE_INTEGER)
        EACH_FLOAT_TYPE(DIVIDE_FLOAT)
    default:
        __builtin_unreachable();
    }
}
