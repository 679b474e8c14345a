/* Watches over this rank's calls in one lane, and names whatever keeps one from ending. */
#pragma once

#include "bootstrap/lane.h"
#include "monitor/stall.h"
#include "plan/signature.h"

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

/* A barrier's name lies behind the room for a payload, where no plain store meets a monitor's reads. */
#define LABEL_BYTES (LABEL_WORDS * sizeof(shared_word))

static inline shared_word *watch_label(struct lane lane, int rank, uint64_t sequence)
{
    return (shared_word *)((char *)lane_header(lane, rank, sequence) + lane.header_bytes - LABEL_BYTES);
}

/* Describes one of a rank's last two calls. It also works on a copy of a lane. */
bool watch_describe(struct lane lane, enum lane_kind kind, int rank, uint64_t sequence, struct phrase *call);
