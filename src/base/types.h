/* The element types and operations, and which of them go together. */
#ifndef SHMCCL_BASE_TYPES_H
#define SHMCCL_BASE_TYPES_H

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

bool dtype_is_float(shmccl_dtype dtype);
bool dtype_is_half(shmccl_dtype dtype); /* float16 or bfloat16 */

/* Both take OP_SCALED_SUM too. */
bool op_applies(shmccl_op op, shmccl_dtype dtype);
const char *op_name(shmccl_op op);

#endif
