/* A copy or a reduction whose slots are coded, on the CPU. It gives the same bits as cuda/device/coded.cuh.
 */
#pragma once

#include "host/reduce/reduce.h"

struct coded_source {
    const char *address;
    bool is_slot;  /* else it is the caller's input, which is coded and decoded, as it would be for a peer */
    uint32_t seed; /* of the random numbers with which that input is coded */
};

/* A destination may be exactly one of the sources. */
struct coded_move {
    struct coding coding;
    uint32_t bytes; /* of the caller's buffers */
    int source_count;
    struct coded_source sources[SHMCCL_MAX_RANKS];
    char *slot; /* either may be NULL */
    char *output;

    bool reduces; /* else the one source is copied, and the rest is not used */
    shmccl_op op;
    int divisor;
    const union factor *factors;
    bool codes_result; /* so the output gets what a reader of the slot would */
    uint32_t result_seed;
};

void coded_move_run(const struct reduce_table *table, const struct coded_move *move);
