/* Stream waits and writes on 64-bit counters. They are looked up in the driver, and may be missing. */
#pragma once

#include "cuda/runtime/runtime.h"

#include <stdint.h>

struct stream_ops {
    void *batch; /* cuStreamBatchMemOp; NULL if it is missing or does not work */
};

/* A counter at its device address, and a value for it. */
struct stream_word {
    const void *counter;
    uint64_t value;
};

/* Finds the operations, and tries them on `counter`, which it sets to 0. Their absence is no error. */
shmccl_status stream_ops_find(cudaStream_t stream, void *counter, struct stream_ops *ops);

/*
 * In one call: stores `written`, unless it is NULL, after all earlier work of the stream is visible. Later
 * work then waits until each of up to two counters for each rank has reached its value, by difference.
 */
shmccl_status stream_ops_write_and_wait(const struct stream_ops *ops, cudaStream_t stream,
                                        const struct stream_word *written, const struct stream_word *awaited,
                                        int awaited_count);

static inline shmccl_status stream_ops_wait(const struct stream_ops *ops, cudaStream_t stream,
                                            const struct stream_word *words, int count)
{
    return stream_ops_write_and_wait(ops, stream, NULL, words, count);
}

static inline shmccl_status stream_ops_write(const struct stream_ops *ops, cudaStream_t stream,
                                             struct stream_word word)
{
    return stream_ops_write_and_wait(ops, stream, &word, NULL, 0);
}
