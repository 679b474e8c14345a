/*
 * What a reduction must give, worked out one element at a time in doubles and 64-bit integers. It shares no
 * code with the library, and converts the 16-bit floats by arithmetic rather than by moving bits.
 */
#pragma once

#include <shmccl/shmccl.h>

#include <stdbool.h>
#include <stdint.h>

#define REFERENCE_DTYPES (SHMCCL_FLOAT8_E5M2 + 1)
/* Stands for any created scaled sum, so that a loop can cover all operations. */
#define REFERENCE_SCALED_SUM ((shmccl_op)(SHMCCL_BXOR + 1))
#define REFERENCE_OPS (SHMCCL_BXOR + 2)

bool reference_is_float(shmccl_dtype dtype);
bool reference_applies(shmccl_op op, shmccl_dtype dtype);
const char *reference_op_name(shmccl_op op);

/* An element is passed around as its bits, in the low end of a word. */
uint64_t element_get(shmccl_dtype dtype, const void *array, size_t index);
void element_set(shmccl_dtype dtype, void *array, size_t index, uint64_t bits);
uint64_t element_from_number(shmccl_dtype dtype, double number); /* rounds to nearest-even, or wraps */
double element_to_number(shmccl_dtype dtype, uint64_t bits);
bool element_same(shmccl_dtype dtype, uint64_t a, uint64_t b); /* the same bits, or both NaN */

struct operation {
    shmccl_dtype dtype;
    shmccl_op op;
    int divisor;           /* SHMCCL_AVG only */
    const double *factors; /* REFERENCE_SCALED_SUM only; one an input */
};

/* Reduces the inputs in their order. */
uint64_t reference_reduce(const struct operation *operation, const uint64_t *inputs, int input_count);
