/*
 * The transport of the memcpy and mixed routes. Copy engines upload the input. On memcpy they download the
 * peers' slots too, and a kernel reduces them in device memory. On mixed a kernel reads the slots where they
 * are.
 *
 * A channel is one stream, which walks a serial schedule. The link is busy both ways because the channels are
 * at different steps. All ranks enqueue the channels' rounds in one order, and work depends only on what
 * comes before it in that order. So a call also completes where its channels share a stream or a hardware
 * queue.
 *
 * A graph replays the same addresses whatever ran before it. So a captured call has one channel, which uses
 * all the channels' memory between two barriers.
 */
#pragma once

#include "cuda/collective/copy_batch.h"
#include "cuda/collective/cpu_reducer.h"
#include "cuda/collective/kernel.h"
#include "cuda/collective/pacing.h"
#include "cuda/runtime/copy_streams.h"

struct copy_transport {
    struct stream_user user; /* first, so that its callback can find the rest */
    struct gpu_context *context;
    struct kernel_transport *kernel; /* publishes and matches the headers */
    struct cpu_reducer reducer;
    struct copy_memory memory;
    struct channel channels[COPY_CHANNEL_COUNT];
    _Atomic uint64_t ends[COPY_CHANNEL_COUNT]; /* their bases, once the calls so far have been enqueued */

    /* The current call. */
    struct copy_channel {
        struct walk walk;
        struct pacer pacer;
        bool has_ended;
        bool has_posted; /* the signal that it keeps back announces data */
    } running[COPY_CHANNEL_COUNT];
    uint32_t channel_count;
    uint32_t forked_count; /* how many of them have a stream other than the call's */
    uint64_t turn;         /* counts the phases of the channels' rounds */
};

extern const struct transport copy_transport;

/* After the staging memory is pinned. Closing is safe on one that is zeroed or partly opened. */
shmccl_status copy_transport_open(struct copy_transport *copy);
void copy_transport_close(struct copy_transport *copy);
/* While no call is under way: the next is the first. */
void copy_transport_reset(struct copy_transport *copy);
