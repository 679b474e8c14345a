/* The monitor's watch on this rank's calls in one lane. It names whatever keeps a call from ending. */
#pragma once

#include "monitor/published_call.h"
#include "monitor/sample.h"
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

/* For a watcher: fails the communicator on a mismatch, a lost peer or the timeout. False if no call runs. */
bool watch_inspect(struct watch *watch);

/* For the profiler: adds the call that this rank has begun and not ended, if there is one. */
void watch_sample(const struct watch *watch, struct sample *sample);

/* Fails the communicator, and shows both calls, if the headers published for `sequence` differ. */
shmccl_status watch_compare(const struct watch *watch, uint64_t sequence);
