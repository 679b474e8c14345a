/*
 * What a rank publishes for `shmccl status`, and for peers that explain a wait. No data depends on it, and a
 * reader may catch a text that is being replaced.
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
    uint16_t counter_count;
    uint16_t has_tags;
};

/* How far a wait depends on other waits; see wait_graph.h. */
struct wait_depths {
    uint32_t circle;     /* through any processes */
    uint32_t deadlock;   /* through processes that have no thread left to make a call */
    double seconds_left; /* until the first wait of that deadlock times out */
};

/* A wait that makes no progress. */
struct wait_report {
    double seconds;
    uint64_t missing;      /* the ranks that have not begun the activity */
    uint64_t unfinished;   /* and those that have begun but not ended it */
    uint64_t communicator; /* its control block's identity */
    struct wait_depths depths;
    struct phrase activity;
    struct phrase place; /* the communicator's name */
};

/* Room in shared memory for one report. */
struct wait_board {
    _Atomic uint64_t words[sizeof(struct wait_report) / sizeof(uint64_t)];
};

struct status_record {
    struct lane_location lanes[LANE_KIND_COUNT];
    int32_t device;
    char bus_id[32]; /* empty until a device is attached */
    /* The next of this rank's subgroups: the offset of its control block plus the rank there; or 0. */
    _Atomic uint64_t next_subgroup;
    /* With SHMCCL_REPORT: the job's profile, which may lie in another file, and this rank's key in it. */
    _Atomic uint64_t profile_identity;
    _Atomic uint64_t profile_offset;
    _Atomic uint64_t profile_key;
    struct wait_board wait_here;     /* the rank's longest wait in this communicator */
    struct wait_board wait_anywhere; /* and in any */
};

void wait_board_post(struct wait_board *board, const struct wait_report *wait);
void wait_board_clear(struct wait_board *board);
/* False if there is no wait. The texts have no control characters. */
bool wait_board_read(const struct wait_board *board, struct wait_report *wait);
