/*
 * The staged route, the last resort. cudaMemcpyAsync moves the data between the caller's buffers and host
 * buffers that are this rank's own, and the CPU does the rest. It needs no kernel, registered memory, IPC or
 * stream operation. A call blocks until the stream has reached it and its last copy is enqueued.
 */
#pragma once

#include "cuda/runtime/runtime.h"
#include "host/collective/executor.h"

/* The most copies that are under way in each direction. */
#define STAGED_DEPTH 8

struct gpu;

/* The host buffers of one direction, which the moves of a call use in turn. */
struct staged_ring {
    char *buffers;
    cudaEvent_t copied[STAGED_DEPTH];
    uint64_t copies; /* enqueued in the call in hand */
};

struct staged {
    struct host host; /* runs the collectives, in a lane apart from the rank's host calls */
    char *memory;
    bool is_pinned;
    struct staged_ring up;
    struct staged_ring down;
    char *message_buffers; /* a frame for each way */

    /* The collective in hand. */
    struct task task;  /* the host executor's */
    struct walk ahead; /* at the next move whose input is to be uploaded */
    uint64_t inputs_used;
    uint64_t depth;
};

/* Collective; after sendrecv_open. Closing takes one that is zeroed or half made too. */
shmccl_status staged_open(struct gpu *gpu);
void staged_close(struct gpu *gpu);

/* Takes a step of a collective. `state` is TASK_ENDED after the last. */
shmccl_status staged_advance(struct gpu *gpu, struct task *task, enum task_state *state);
