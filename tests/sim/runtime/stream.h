/* Streams: the order that CUDA promises, as dependencies between operations, and no more. */
#pragma once

#include "runtime/engine.h"

typedef struct capture capture;

typedef struct CUstream_st {
    LIST_ENTRY(CUstream_st) link;
    uint64_t id;
    int gpu, priority;
    unsigned flags;
    bool is_created, is_destroyed; /* by the program, unlike the default streams */
    operation *tail;
    uint64_t backlog;
    capture *capture; /* NULL unless it is being captured */
    int capture_tail; /* its last node there */
} stream;

LIST_HEAD(stream_list, CUstream_st);
extern struct stream_list all_streams;

/* Resolves a handle, the default streams' included. */
cudaError_t stream_find(cudaStream_t handle, stream **found);

/* The same for a call that adds work or waits, which a capture can forbid. */
cudaError_t stream_use(cudaStream_t handle, stream **found);

bool stream_is_legacy(const stream *self);

/* Whether the legacy stream `legacy` and `other` wait for each other. */
bool stream_is_tied_to(const stream *legacy, const stream *other);

/* Adds an operation to a stream or to its capture, and takes over the caller's reference. It drops the lock
 * while the stream is full. The second form also waits for the operation, unless it is captured. */
cudaError_t stream_submit(stream *self, operation *work);
cudaError_t stream_submit_and_wait(stream *self, operation *work);

/* The same outside a capture, without waiting for room and without taking the reference. */
void stream_append(stream *self, operation *work);

/* Puts `work` after all that is now in the GPUs' streams, or before all that is added to them later. */
void streams_precede(gpu_set gpus, operation *work);
void streams_follow(gpu_set gpus, operation *work);

/* Waits for all that is now in the GPUs' streams. Drops the lock. */
cudaError_t streams_wait(gpu_set gpus);

void streams_destroy_on(int gpu);
size_t streams_count(void);
