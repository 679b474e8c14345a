#include "base/types.h"

#include <math.h>

const char *shmccl_dtype_name(shmccl_dtype dtype)
{
    static const char *const names[DTYPE_COUNT] = {"int8",     "uint8",   "int16",   "int32",
                                                   "uint32",   "int64",   "uint64",  "float16",
                                                   "bfloat16", "float32", "float64", "bool"};
    return (unsigned)dtype < DTYPE_COUNT ? names[dtype] : NULL;
}

size_t shmccl_dtype_size(shmccl_dtype dtype)
{
    return (unsigned)dtype < DTYPE_COUNT ? dtype_size(dtype) : 0;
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

static double widen_float16(uint16_t bits)
{
    int exponent = bits >> 10 & 0x1f;
    int fraction = bits & 0x3ff;
    double magnitude = exponent == 0     ? ldexp(fraction, -24)
                       : exponent < 0x1f ? ldexp(fraction + 0x400, exponent - 25)
                       : fraction        ? NAN
                                         : INFINITY;
    return bits >> 15 ? -magnitude : magnitude;
}

union factor factor_widen(uint64_t bits, shmccl_dtype dtype)
{
    union factor factor = {.bits = dtype == SHMCCL_BFLOAT16 ? bits << 16 : bits};
    if (dtype == SHMCCL_FLOAT16)
        factor.float32 = (float)widen_float16(bits);
    return factor;
}
