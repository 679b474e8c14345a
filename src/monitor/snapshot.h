/*
 * What each rank is doing, for `shmccl status` and for the message of a timeout. A snapshot is read from
 * copies of the shared memory, so it disturbs nobody, and it trusts nothing in them.
 */
#pragma once

#include "monitor/control_block.h"

/* One communicator at one moment. */
struct snapshot {
    int file;
    uint64_t offset;               /* of its control block in the file */
    struct control_block *control; /* a copy, for free(); NULL if there is none that this build can read */
    uint64_t stopped;              /* the caller sets it, from the heartbeats of two moments */
};

struct snapshot snapshot_take(int file, uint64_t offset);

/*
 * The rank's wait in this communicator, with an empty `place`; or else its longest in another, without the
 * ranks. False if it has none. `control` may be a copy.
 */
bool snapshot_read_wait(const struct control_block *control, int rank, struct wait_report *wait);

/* What a snapshot shows of one rank. The texts have no control characters. */
struct rank_status {
    int pid; /* 0 while it is absent */
    const char *state;
    int device;
    struct phrase bus_id; /* empty without a device */
    int call_count;
    struct last_call {
        struct phrase name;
        bool has_finished;
    } calls[2 * LANE_KIND_COUNT];
    bool is_waiting;
    struct phrase activity;
    struct phrase place; /* the communicator of the wait; empty if it is this one */
    double seconds;
    uint64_t awaited;
};

struct rank_status snapshot_rank(const struct snapshot *snapshot, int rank);
/* The ranks that others wait for, and that do not themselves wait for another. */
uint64_t snapshot_stragglers(const struct snapshot *snapshot);

/* Room for any rank's lines. */
#define SNAPSHOT_RANK_BYTES ERROR_TEXT_BYTES

/* These add whole lines, each with a line break before it. */
void snapshot_write_rank(const struct snapshot *snapshot, int rank, struct text *text);
void snapshot_write_stragglers(const struct snapshot *snapshot, struct text *text);
