/*
 * Who waits for whom, across all communicators. Only the monitor's thread calls these functions.
 *
 * No process sees every communicator of a job, so each sums up its own waits once a tick, and posts that in
 * every communicator that it visits. A wait's depth is one more than the depth posted by the peer that it waits
 * for, and it grows by at most one a tick. In a chain of waits the depths stay below the chain's length. In a
 * circle they grow without end.
 */
#pragma once

#include "monitor/status_record.h"

/* The waits of a process, or of one of several ranks that are threads of a process. */
struct waiter {
    struct wait_report sums[2]; /* by the tick's parity */
    uint64_t ticks[2];          /* at which each was summed */
};

/* For a new process. */
void wait_graph_reset(void);
void wait_graph_begin_tick(void);

/* Adds a wait to this tick's sums, for `waiter` and for the process. Each unfinished call must be added. */
void wait_graph_add(struct waiter *waiter, const struct wait_report *wait);
/* Posts the last tick's sum for `waiter`, or for the process if that is NULL. */
void wait_graph_post(const struct waiter *waiter, struct wait_board *board);
