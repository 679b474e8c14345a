/*
 * The transport of the staged route, the last resort. It needs no kernel, registered memory, IPC or stream
 * operation. The host executor walks the schedule, and each move finds its chunk of the input in a private
 * host buffer and leaves its chunk of the output in another. cudaMemcpyAsync uploads some moves ahead of the
 * CPU and downloads behind it. A call blocks until the stream has reached it and its last copy is enqueued.
 *
 * That is safe in place. A schedule overwrites only input that this or an earlier move has used, and the CPU
 * has waited for the upload of that.
 */
#pragma once

#include "cuda/collective/transport.h"
#include "cuda/runtime/deferred_free.h"
#include "host/collective/executor.h"

/* The most copies that are under way in each direction. */
#define STAGED_DEPTH 8

/* The host buffers of one direction, which the moves of a call use in turn. */
struct staged_ring {
    cudaStream_t stream;
    struct host_buffer buffers;
    cudaEvent_t copied[STAGED_DEPTH];
    uint64_t copies; /* enqueued in the current call */
};

struct staged_transport {
    const struct gpu_context *context;
    struct host host; /* has a lane apart from that of the rank's host calls */
    struct staged_ring up;
    struct staged_ring down;
    /* The current call. */
    struct task task;  /* the host executor's */
    struct walk ahead; /* at the next move whose input is to be uploaded */
    uint64_t inputs_used;
    uint64_t depth;
};

extern const struct transport staged_transport;

/* Collective. Closing is safe on one that is zeroed or partly opened, and leaves `host` to host_close. */
shmccl_status staged_transport_open(struct staged_transport *staged);
void staged_transport_close(struct staged_transport *staged);
