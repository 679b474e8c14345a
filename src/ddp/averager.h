/*
 * Averages buckets over the ranks while the caller goes on: on a worker thread for the host, on the side
 * stream for a GPU. From a start to the next wait nothing else may use the communicator.
 *
 * The first failure aborts the communicator, so that no peer waits in vain. Every later call returns it.
 */
#pragma once

#include "cuda/side_stream.h"

#include <stdbool.h>

/* One all-reduce, in place. */
struct average {
    void *data;
    size_t count;
    shmccl_dtype dtype;
    bool weighted;
    double share; /* this rank's part of the total weight */
};

struct averager;

/* `side_stream` is NULL for the host. At most `capacity` averages are started between two waits. */
shmccl_status averager_create(shmccl_comm *comm, const struct side_stream *side_stream, size_t capacity,
                              struct averager **averager);
/* Aborts the communicator if an average was not waited for. */
void averager_destroy(struct averager *averager);

/* Averages run one at a time, in this order. It blocks only where the stream call does: on a shared GPU. */
shmccl_status averager_start(struct averager *averager, const struct average *average);
/* The results are valid if this returns SHMCCL_OK. */
shmccl_status averager_wait(struct averager *averager);
