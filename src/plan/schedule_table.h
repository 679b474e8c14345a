/* All schedules of one rank, built at set-up so that a call only looks one up. */
#pragma once

#include "plan/schedule.h"
#include "plan/signature.h"

struct schedule_table {
    /* For each root, the rank's schedule and then its reducer's. NULL where there is no recipe. */
    struct schedule (*entries[COLLECTIVE_COUNT][ALGORITHM_COUNT])[2];
    int size;
};

/* `ring` lists the ranks in ring order; NULL means 0, 1, 2... */
shmccl_status schedule_table_build(int rank, int size, const uint8_t *ring, struct schedule_table *table);
/*
 * Drops the lags, so that a round ends before the next begins. That suits an executor that does one thing at
 * a time in each channel, and overlaps the channels instead.
 */
void schedule_table_make_serial(struct schedule_table *table);
/* Safe on a table that is zeroed or partly built. */
void schedule_table_free(struct schedule_table *table);

/* If it has reducers, the schedule of this rank's reducer follows it in memory. */
static inline const struct schedule *schedule_find(const struct schedule_table *table, struct call_kind kind)
{
    return table->entries[kind.collective][kind.algorithm][kind.root];
}
