/* Tests a route on this machine before it carries a program's data. */
#pragma once

#include "base/clock.h"
#include "cuda/collective/executor.h"
#include "cuda/setup/topology.h"

#define PROBE_SECONDS 10.0

struct prober {
    struct gpu_context *context;
    struct gpu_collectives *collectives;
    const struct rank_card *cards;
    bool is_wedged; /* work on the GPU never ended, so no CUDA call that waits for the device may be made */
};

/* It starts out zeroed, and leaves out the time for which the process is stopped. */
struct probe_clock {
    double seconds;
    double last_poll;
};

static inline bool probe_is_late(struct probe_clock *clock, double seconds)
{
    const double longest_gap = 0.1;
    double now = clock_now();
    if (clock->last_poll > 0)
        clock->seconds += now - clock->last_poll < longest_gap ? now - clock->last_poll : longest_gap;
    clock->last_poll = now;
    return clock->seconds > seconds;
}

/* These involve no peer. An error is a fault of this rank's GPU, unless it has failed the communicator. */
shmccl_status probe_counters(const struct gpu_context *context);
shmccl_status probe_stream_waits(struct prober *prober);

struct proof {
    uint64_t intact; /* the ranks whose pattern arrived */
    bool has_stalled;
};

/* Collective. Sends patterns to and from the ranks in `peers`. The counters must be reset afterwards. */
shmccl_status probe_route(struct prober *prober, enum route route, uint64_t peers, struct proof *proof);
