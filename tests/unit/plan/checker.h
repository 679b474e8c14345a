/*
 * Runs all ranks' schedules on symbols, call after call, through the functions that the executors use.
 *
 * No step's work depends on timing, so one run stands for every interleaving if all conflicting accesses are
 * ordered by the waits. The checker tracks that order with vector clocks, and assumes the worst of both kinds
 * of executor at once:
 *  - For progress, a rank makes its moves strictly in turn, as a CPU or a thread block does.
 *  - For order, a rank's slot reads and its slot writes are two separate streams, as on copy engines. A wait
 * for data sees only the writer's "posted" counter, and a wait for room only the reader's "consumed" counter.
 * A write follows a read only when it takes that read's data. An executor must itself keep each channel's
 * accesses to the caller's buffers in the order of the moves, and end a call only after every peer has begun
 * it.
 */
#pragma once

#include "plan/operands.h"
#include "plan/schedule_table.h"
#include "unit/plan/symbols.h"

#define MOST_CHANNELS 4
#define MOST_P2P_RANKS 8

/* The staging memory, and the limits that a plan would have. */
struct capacity {
    size_t frame_bytes;
    struct chunk_limits chunks;
    bool is_serial; /* as on copy engines */
};

struct checker {
    int size;
    struct capacity capacity;
    struct schedule_table schedules[SHMCCL_MAX_RANKS];
    struct channel channels[MOST_CHANNELS][SHMCCL_MAX_RANKS];
    uint64_t p2p[MOST_P2P_RANKS]; /* on ROUTE_P2P, the peers with which each rank's slots lie in inboxes */
    bool idle_channels_walk;      /* else a channel that a call does not need keeps its state */
    bool ignores_headers;         /* breaks the rule that a call ends only after every peer has begun it */
    bool
        is_host; /* slots lie where plan/placement.h says, and a rank's writes follow all its earlier reads */
    bool ignores_order;   /* breaks the second half of that */
    uint64_t most_rounds; /* of the last call */

    uint32_t serial;
    struct pipeline *pipelines[MOST_CHANNELS];
    struct memory memories[SHMCCL_MAX_RANKS];
    struct call calls[SHMCCL_MAX_RANKS];
};

struct checker *checker_create(int size, const uint8_t *ring, struct capacity capacity);
void checker_destroy(struct checker *checker);

/* Runs the next call. Returns NULL, or what went wrong; after that the checker can only be destroyed. */
const char *checker_run(struct checker *checker, const struct test_call *order);
