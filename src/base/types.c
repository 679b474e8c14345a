#include "base/types.h"

static const struct {
    const char *name;
    size_t size;
} dtypes[DTYPE_COUNT] = {
    [SHMCCL_INT8] = {"int8", 1},       [SHMCCL_UINT8] = {"uint8", 1},     [SHMCCL_INT16] = {"int16", 2},
    [SHMCCL_INT32] = {"int32", 4},     [SHMCCL_UINT32] = {"uint32", 4},   [SHMCCL_INT64] = {"int64", 8},
    [SHMCCL_UINT64] = {"uint64", 8},   [SHMCCL_FLOAT16] = {"float16", 2}, [SHMCCL_BFLOAT16] = {"bfloat16", 2},
    [SHMCCL_FLOAT32] = {"float32", 4}, [SHMCCL_FLOAT64] = {"float64", 8}, [SHMCCL_BOOL] = {"bool", 1},
};

const char *shmccl_dtype_name(shmccl_dtype dtype)
{
    return (unsigned)dtype < DTYPE_COUNT ? dtypes[dtype].name : NULL;
}

size_t shmccl_dtype_size(shmccl_dtype dtype)
{
    return (unsigned)dtype < DTYPE_COUNT ? dtypes[dtype].size : 0;
}

bool dtype_is_half(shmccl_dtype dtype)
{
    return dtype == SHMCCL_FLOAT16 || dtype == SHMCCL_BFLOAT16;
}

bool dtype_is_float(shmccl_dtype dtype)
{
    return dtype_is_half(dtype) || dtype == SHMCCL_FLOAT32 || dtype == SHMCCL_FLOAT64;
}

const char *op_name(shmccl_op op)
{
    static const char *const names[OP_COUNT] = {"sum",  "prod", "min",  "max",       "avg",
                                                "band", "bor",  "bxor", "scaled sum"};
    return (unsigned)op < OP_COUNT ? names[op] : NULL;
}

const char *shmccl_op_name(shmccl_op op)
{
    return op == OP_SCALED_SUM ? NULL : op_name(op);
}

bool op_applies(shmccl_op op, shmccl_dtype dtype)
{
    if (op == SHMCCL_BAND || op == SHMCCL_BOR || op == SHMCCL_BXOR)
        return !dtype_is_float(dtype);
    if (op == SHMCCL_AVG || op == OP_SCALED_SUM)
        return dtype != SHMCCL_BOOL;
    return true;
}
