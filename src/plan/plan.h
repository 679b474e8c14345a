/* A plan says how a call runs. It is the same on all ranks. */
#pragma once

#include "base/coding.h"
#include "plan/choices.h"

#include <stdbool.h>
#include <stdint.h>

/* Where a rank's stream call waits for its peers. */
enum wait_mode {
    WAIT_IN_KERNEL,    /* a kernel spins */
    WAIT_IN_STREAM,    /* stream waits come first, so that no kernel spins for a late peer */
    WAIT_ON_HOST,      /* gated: the host waits, and enqueues only work that is ready */
    WAIT_BRIEFLY_FIRST /* a kernel spins for a short time, and then returns to let the host wait */
};

struct waiting {
    enum wait_mode mode;
    uint64_t ranks; /* that wait in this way; the others wait in their kernels */
};

/* Bounds on the bytes that a step moves. */
struct chunk_limits {
    size_t most;
    size_t least;
    int channel_count;
    int round_count; /* a call with enough bytes is divided into at least this many rounds */
};

struct plan {
    enum algorithm algorithm;
    enum route route;
    bool is_ll; /* low latency: the input travels with the header or with its flags, and no schedule runs */
    enum slot_format format;
    struct chunk_limits chunks;
    struct waiting waiting;
    const char *algorithm_reason; /* each can follow "because" */
    const char *route_reason;     /* NULL on the host */
    uint64_t nanoseconds;         /* as the cost model predicts; 0 where it has no say */
};

static inline enum wait_mode plan_wait_mode(const struct plan *plan, int rank)
{
    return plan->waiting.ranks >> rank & 1 ? plan->waiting.mode : WAIT_IN_KERNEL;
}
