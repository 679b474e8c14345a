/* The element types and operations, and which of them go together. */
#pragma once

#include <shmccl/shmccl.h>

#include <stdbool.h>
#include <stdint.h>

#define DTYPE_COUNT (SHMCCL_BOOL + 1)

/* Inside the library every created operation is this one, and its factor travels beside it. */
#define OP_SCALED_SUM ((shmccl_op)(SHMCCL_BXOR + 1))
#define OP_COUNT (SHMCCL_BXOR + 2)

/* A factor in the type that the data is combined in: float32 for the 16-bit floats, wrapping for integers. */
union factor {
    uint64_t bits;
    float float32;
    double float64;
};

/* These take valid values only, and OP_SCALED_SUM too. */

static inline size_t dtype_size(shmccl_dtype dtype)
{
    static const uint8_t sizes[DTYPE_COUNT] = {1, 1, 2, 4, 4, 8, 8, 2, 2, 4, 8, 1};
    return sizes[dtype];
}

static inline bool dtype_is_half(shmccl_dtype dtype)
{
    return dtype == SHMCCL_FLOAT16 || dtype == SHMCCL_BFLOAT16;
}

static inline bool dtype_is_float(shmccl_dtype dtype)
{
    return dtype_is_half(dtype) || dtype == SHMCCL_FLOAT32 || dtype == SHMCCL_FLOAT64;
}

static inline bool op_applies(shmccl_op op, shmccl_dtype dtype)
{
    if (op == SHMCCL_BAND || op == SHMCCL_BOR || op == SHMCCL_BXOR)
        return !dtype_is_float(dtype);
    if (op == SHMCCL_AVG || op == OP_SCALED_SUM)
        return dtype != SHMCCL_BOOL;
    return true;
}

/* The factor for one value of `dtype`, which lies in the low bytes of `bits` with zeros above it. */
union factor factor_widen(uint64_t bits, shmccl_dtype dtype);

const char *op_name(shmccl_op op);
