/*
 * Data whose reduction is known. The values are small whole numbers that depend on the rank and the position,
 * chosen so that every result is exact in every type, whatever the order of reduction.
 */
#pragma once

#include "base/coding.h"
#include "tools/common/loop/memory.h"

#define PATTERN_REDUCED (-1) /* the reduction of all ranks' data */
#define PATTERN_JUNK (-2)    /* unlike any data, for outputs before the call */

struct pattern {
    shmccl_dtype dtype;
    shmccl_op op;
    int size;
    uint64_t seed;
    int rank;                /* whose data it is, or one of the two above */
    uint64_t first;          /* the position of the buffer's first element in that data */
    enum slot_format format; /* in which it travels */
};

/* How a buffer differs from its pattern. The sums of squares are taken only for a lossy format. */
struct deviation {
    uint64_t wrong; /* elements that differ by more than their format explains */
    double squared_error;
    double squared_norm;
};

shmccl_status pattern_fill(const struct pattern *pattern, const struct memory_space *memory, void *buffer,
                           size_t count);
/* Adds to `deviation`. */
shmccl_status pattern_check(const struct pattern *pattern, const struct memory_space *memory,
                            const void *buffer, size_t count, struct deviation *deviation);
