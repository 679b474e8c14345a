/*
 * Who waits for whom, across all communicators. Only the monitor's thread calls these functions.
 *
 * No process sees every communicator of a job, so each sums up its own waits once a tick, and posts that in
 * every communicator that it visits. A wait's depth is one more than the depth posted by the peer that it
 * waits for, and it grows by at most one a tick. In a chain of waits the depths stay below the chain's
 * length. In a circle they grow without end.
 */
#pragma once

#include "monitor/status_record.h"

#define WHOLE_PROCESS (-1)

/* For a new process. */
void wait_graph_reset(void);
void wait_graph_begin_tick(void);

/*
 * Adds a wait to this tick's sums, for the process and for `rank`. Each unfinished call must be added. Where
 * ranks are threads, those that init gave the same number are taken for one thread.
 */
void wait_graph_add(int rank, const struct wait_report *wait);
/* Posts the last tick's sum for `rank`, or for the WHOLE_PROCESS. */
void wait_graph_post(int rank, struct wait_board *board);
