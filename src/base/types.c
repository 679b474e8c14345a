#include "base/types.h"

const char *shmccl_dtype_name(shmccl_dtype dtype)
{
#define DTYPE_NAME(NAME, name, ...) [SHMCCL_##NAME] = (name),
    static const char *const names[] = {EACH_TYPE(DTYPE_NAME)};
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
