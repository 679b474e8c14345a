/* Reads the call that a rank has published in its header of a lane, or of a copy of a lane. */
#pragma once

#include "monitor/lane.h"
#include "monitor/status_record.h"
#include "plan/signature.h"

/* A barrier's name follows the room for a payload, so the monitor's reads race with no plain store. */
#define LABEL_BYTES (LABEL_WORDS * sizeof(shared_word))

static inline shared_word *watch_label(struct lane lane, int rank, uint64_t sequence)
{
    return (shared_word *)((char *)lane_header(lane, rank, sequence) + lane.header_bytes - LABEL_BYTES);
}

struct published_call {
    struct signature signature;
    char label[LABEL_BYTES + 1];
};

/* False unless `sequence` is one of the last two calls that the rank has published. */
bool published_call_read(struct lane lane, int rank, uint64_t sequence, struct published_call *call);
struct phrase published_call_describe(enum lane_kind kind, const struct published_call *call,
                                      uint64_t sequence);
