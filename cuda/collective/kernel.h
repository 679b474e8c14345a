/*
 * The transport of the p2p and mapped routes. A call that waits in its kernel is one launch. Otherwise a
 * first launch publishes the header, and a last one runs once all peers have arrived. The copy engines'
 * transport borrows those two launches: it is this transport with no moves.
 */
#pragma once

#include "cuda/collective/transport.h"

struct kernel_transport {
    struct gpu_context *context;
    uint64_t arrivals;                      /* the calls so far that were counted in STREAM_ARRIVED */
    struct channel channels[CHANNEL_COUNT]; /* the kernel's, as the host follows them in gated calls */
    /* The current call. */
    enum wait_mode wait_mode;
    bool has_met_all; /* the stream has waited for data from every peer, so all have arrived */
    struct kernel_call launch;
};

extern const struct transport kernel_transport;
