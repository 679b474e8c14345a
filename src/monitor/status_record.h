/*
 * What a rank publishes for `shmccl status`, and for peers that explain a timeout. Nothing in the protocol
 * depends on it, and a reader may catch a text that is being replaced.
 */
#pragma once

#include "base/text.h"

#include <stdatomic.h>
#include <stdbool.h>

enum lane_kind {
    LANE_HOST,
    LANE_STREAM,
    LANE_KIND_COUNT
};

/* Where a lane lies in the file. */
struct lane_location {
    _Atomic uint64_t offset; /* stored last; 0 if there is no such lane */
    uint32_t header_bytes;
    uint32_t counter_count;
};

/* A wait that makes no progress. */
struct wait_report {
    double seconds;
    uint64_t missing;    /* the ranks that have not begun the activity */
    uint64_t unfinished; /* and those that have begun but not ended it */
    struct phrase activity;
};

struct status_record {
    struct lane_location lanes[LANE_KIND_COUNT];
    int32_t device;
    char bus_id[32]; /* empty until a device is attached */
    _Atomic uint64_t posted_at;
    _Atomic uint64_t wait[sizeof(struct wait_report) / sizeof(uint64_t)];
};

/* To be repeated every tick, since a post expires after a few heartbeats. The longest wait is kept. */
void status_record_post_wait(struct status_record *status_record, uint64_t heartbeat,
                             const struct wait_report *wait);
bool status_record_read_wait(const struct status_record *status_record, uint64_t heartbeat,
                             struct wait_report *wait);
