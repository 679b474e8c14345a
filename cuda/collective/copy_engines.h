/*
 * The transport of the memcpy route. Uploads, downloads and reductions each have a stream, so that the link
 * is busy both ways.
 *
 * Work is enqueued in the schedule's order and depends only on what was enqueued before it. So it also
 * completes where the driver runs all three streams through one queue, which cannot see that a wait is for a
 * peer.
 */
#pragma once

#include "cuda/collective/cpu_reducer.h"
#include "cuda/collective/kernel.h"

/* Slots are reduced or relayed in one of a few frames in device memory, so that successive moves overlap. */
#define SCRATCH_FRAMES 3

struct copy_transport {
    struct gpu_context *context;
    struct kernel_transport *kernel; /* publishes and matches the headers */
    struct cpu_reducer reducer;
    char *scratch;
    cudaEvent_t scratch_free[SCRATCH_FRAMES];
    cudaEvent_t uploaded[FRAME_COUNT];
    struct channel channel;
    /* The current call. */
    struct walk walk;
    struct memory_map map;
    uint64_t scratch_uses;
    bool has_host_buffer;
};

extern const struct transport copy_transport;

/* After the staging memory is pinned. Closing is safe on one that is zeroed or partly opened. */
shmccl_status copy_transport_open(struct copy_transport *copy);
void copy_transport_close(struct copy_transport *copy);
