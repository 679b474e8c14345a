/* What a lossy wire makes of a block, worked out on numbers. It shares no code with the library. */
#pragma once

#include <shmccl/shmccl.h>

#include <stdbool.h>
#include <stdint.h>

#define WIRE_BLOCK 32
#define WIRE_RESULT SHMCCL_MAX_RANKS

/* How a reduction is coded. Zero for an exact one. */
struct wire {
    int steps;         /* 127 for int8, 7 for int4 */
    bool codes_result; /* as well as its terms */
    uint64_t sequence; /* the call's number on its communicator, from 1 */
};

/* `rank` is the coder's, or WIRE_RESULT. `first` is the index of the block's first element in the input. */
void wire_round_trip(struct wire wire, shmccl_dtype dtype, int rank, size_t first, double values[WIRE_BLOCK]);
