/* All schedules of one rank, built at set-up so that a call only looks one up. */
#pragma once

#include "plan/schedule.h"
#include "plan/signature.h"

struct schedule_table {
    /* One schedule a root, or just one; NULL where there is no recipe. */
    struct schedule *schedules[COLLECTIVE_COUNT][ALGORITHM_COUNT];
    struct schedule reducer; /* of this rank's CPU thread in the `cpu` all-reduce */
    int size;
};

/* `ring` lists the ranks in ring order; NULL means 0, 1, 2... */
shmccl_status schedule_table_build(int rank, int size, const uint8_t *ring, struct schedule_table *schedules);
void schedule_table_free(
    struct schedule_table *schedules); /* also one that is zeroed, or that schedule_table_build failed on */

static inline const struct schedule *schedule_find(const struct schedule_table *schedules,
                                                   union call_kind kind)
{
    return &schedules->schedules[kind.is.collective][kind.is.algorithm][kind.is.root];
}
