/* The table of element types, for C and for kernels, and which operations apply to them. */
#pragma once

#include "base/narrow_floats.h"

#include <shmccl/shmccl.h>

/*
 * Types that are reduced as they are stored: X(NAME, name, C type, twin, wrapping, quotient). A type is added
 * and multiplied as `wrapping`, so a signed one shares that code with its twin, the next row. `quotient`
 * divides it exactly, and is a float where one is wide enough, since CPUs divide only those in vectors.
 */
#define EACH_INTEGER_TYPE(X)                                \
    X(INT8, "int8", int8_t, UINT8, uint8_t, float)          \
    X(UINT8, "uint8", uint8_t, UINT8, uint8_t, float)       \
    X(INT16, "int16", int16_t, INT16, uint16_t, float)      \
    X(INT32, "int32", int32_t, UINT32, uint32_t, double)    \
    X(UINT32, "uint32", uint32_t, UINT32, uint32_t, double) \
    X(INT64, "int64", int64_t, UINT64, uint64_t, int64_t)   \
    X(UINT64, "uint64", uint64_t, UINT64, uint64_t, uint64_t)
#define EACH_FLOAT_TYPE(X)                              \
    X(FLOAT32, "float32", float, FLOAT32, float, float) \
    X(FLOAT64, "float64", double, FLOAT64, double, double)

/* Types that are reduced in float32 and rounded once: X(NAME, name, C type of the bits, widen, narrow). */
#define EACH_NARROW_TYPE(X)                                                       \
    X(FLOAT16, "float16", uint16_t, float16_widen, float16_narrow)                \
    X(BFLOAT16, "bfloat16", uint16_t, bfloat16_widen, bfloat16_narrow)            \
    X(FLOAT8_E4M3, "float8_e4m3", uint8_t, float8_e4m3_widen, float8_e4m3_narrow) \
    X(FLOAT8_E5M2, "float8_e5m2", uint8_t, float8_e5m2_widen, float8_e5m2_narrow)

/* A bool is reduced as a uint8 that is 0 or 1. */
#define EACH_TYPE(X) EACH_INTEGER_TYPE(X) EACH_FLOAT_TYPE(X) EACH_NARROW_TYPE(X) X(BOOL, "bool", uint8_t, )

#define DTYPE_BIT(NAME, ...) | 1 << SHMCCL_##NAME
#define DTYPE_ONE(...) +1 /* NOLINT(bugprone-macro-parentheses): a term of a sum */
#define DTYPE_COUNT (0 EACH_TYPE(DTYPE_ONE))

/* Inside the library every created operation is this one, and its factor travels beside it. */
#define OP_SCALED_SUM ((shmccl_op)(SHMCCL_BXOR + 1))
#define OP_COUNT (SHMCCL_BXOR + 2)

/* A factor of a scaled sum, in the accumulator's type. An integer wraps. */
union factor {
    uint64_t bits;
    float float32;
    double float64;
};

/* The functions below take valid values only, and OP_SCALED_SUM too. */

/* The switch has no default, so a type without a row is a compiler's warning. */
HOST_DEVICE size_t dtype_size(shmccl_dtype dtype)
{
    switch (dtype) {
#define DTYPE_SIZE(NAME, name, type, ...) \
    case SHMCCL_##NAME:                   \
        return sizeof(type);
        EACH_TYPE(DTYPE_SIZE) /* NOLINT(bugprone-branch-clone) */
    }
    __builtin_unreachable();
}

HOST_DEVICE bool dtype_is_narrow(shmccl_dtype dtype)
{
    return (0 EACH_NARROW_TYPE(DTYPE_BIT)) >> dtype & 1;
}

HOST_DEVICE bool dtype_is_float(shmccl_dtype dtype)
{
    return (0 EACH_NARROW_TYPE(DTYPE_BIT) EACH_FLOAT_TYPE(DTYPE_BIT)) >> dtype & 1;
}

/* The type that it is reduced in. */
HOST_DEVICE shmccl_dtype dtype_accumulator(shmccl_dtype dtype)
{
    return dtype_is_narrow(dtype) ? SHMCCL_FLOAT32 : dtype == SHMCCL_BOOL ? SHMCCL_UINT8 : dtype;
}

/* The factor for one value of `dtype`, which lies in the low bytes of `bits` with zeros above it. */
HOST_DEVICE union factor factor_widen(uint64_t bits, shmccl_dtype dtype)
{
    union factor factor = {bits};
#define DTYPE_WIDEN(NAME, name, type, widen, narrow) \
    if (dtype == SHMCCL_##NAME)                      \
        factor.bits = widen((type)bits);
    EACH_NARROW_TYPE(DTYPE_WIDEN)
    return factor;
}

static inline bool op_applies(shmccl_op op, shmccl_dtype dtype)
{
    if (op == SHMCCL_BAND || op == SHMCCL_BOR || op == SHMCCL_BXOR)
        return !dtype_is_float(dtype);
    if (op == SHMCCL_AVG || op == OP_SCALED_SUM)
        return dtype != SHMCCL_BOOL;
    return true;
}

const char *op_name(shmccl_op op);
