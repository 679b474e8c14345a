/*
 * Runs a batch of stream messages as a task. A peer may need this rank's messages and its collectives in
 * either order. So where the group has other work, the batch forks off to a stream of its own before that is
 * enqueued, and joins after it.
 */
#pragma once

#include "cuda/gpu.h"
#include "cuda/sendrecv/transport.h"

struct gpu_sendrecv {
    struct connections connections;
    /* A stream that has joined a capture stays in it until the capture ends, so captured calls have their
     * own. */
    cudaStream_t fork_in_graph;
    struct sendrecv_kernel kernel;
    struct sendrecv_on_host on_host;
    struct batch_layout current;
};

/* Once connections.context is set and its routes are proven. Closing is safe on one that is partly opened. */
shmccl_status gpu_sendrecv_open(struct gpu_sendrecv *sendrecv);
void gpu_sendrecv_close(struct gpu_sendrecv *sendrecv);

void gpu_sendrecv_prepare(struct gpu_sendrecv *sendrecv, struct gpu_batch *batch, struct task *task);
