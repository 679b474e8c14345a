/* Watches over this rank's calls in one lane, and names whatever keeps one from ending. */
#pragma once

#include "monitor/published_call.h"
#include "monitor/stall.h"

struct watch {
    struct team *team;
    struct lane lane;
    enum lane_kind kind;
    uint64_t last_sum;
    struct stall stall;
};

/* `offset` is where the lane lies in the file. */
void watch_open(struct watch *watch, struct team *team, enum lane_kind kind, struct lane lane,
                uint64_t offset);

/* For the monitor thread, once a tick: fails the communicator on a mismatch, a lost peer or the timeout. */
void watch_inspect(struct watch *watch);

/* Fails the communicator, and shows both calls, if the headers that have arrived for `sequence` do not match.
 */
shmccl_status watch_compare(const struct watch *watch, uint64_t sequence);
