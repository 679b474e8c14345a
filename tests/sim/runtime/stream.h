/* Streams. They add exactly the dependencies between operations that CUDA promises. */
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
    /* The arrays that cudaStreamGetCaptureInfo last returned, until the stream's dependencies change. */
    void *reported_nodes, *reported_edges;
} stream;

LIST_HEAD(stream_list, CUstream_st);
extern struct stream_list all_streams;

/* A new stream on the current GPU. */
stream *stream_create(void);
/* Resolves a handle, the default streams' included. */
cudaError_t stream_find(cudaStream_t handle, stream **found);

bool stream_is_legacy(const stream *self);

/* Whether the legacy stream `legacy` and `other` wait for each other. */
bool stream_syncs_with_legacy(const stream *legacy, const stream *other);

/* Whether the option slow_stream names this stream. */
bool stream_is_slow(const stream *self);

/* Submits an operation to the engine behind the stream's work. Unlike stream_submit, it ignores captures and
 * the queue's depth, and leaves the caller its reference. */
void stream_append(stream *self, operation *work);
/* Waits for the stream's work and drops the lock meanwhile, or without `blocks` only queries it. */
cudaError_t stream_synchronize(stream *self, bool blocks);

/* streams_precede makes `work` wait for all that is now in those GPUs' streams. streams_follow makes all that
 * is added to them later wait for `work`. */
void streams_precede(gpu_set gpus, operation *work);
void streams_follow(gpu_set gpus, operation *work);

/* Waits for all that is now in the GPUs' streams. Drops the lock. */
cudaError_t streams_wait(gpu_set gpus);

/* Frees the destroyed streams whose work is done. The others stay listed. */
void streams_free_drained(void);
size_t streams_count(void);
