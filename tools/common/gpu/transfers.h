/* Timed and verified copies between one process's GPUs and its pinned memory. Nothing is ever freed. */
#pragma once

#include "base/numbers.h"

#include <shmccl/shmccl.h>

/* Pinned memory can be scarce, so no transfer to or from the host is longer. */
#define MOST_HOST_TRANSFER_BYTES (32 * MIB)

/* A rank's GPU, or its pinned memory. */
struct transfer_end {
    int rank;
    bool is_host;
};

struct timed_transfer {
    int issuer; /* the rank whose stream copies; it may issue two transfers at once */
    struct transfer_end from, to;
    bool by_kernel;
    bool via_host; /* for ranks on one GPU, as if they had no P2P */

    double seconds; /* on the GPU */
    double enqueue_seconds;
    uint64_t wrong_words;
};

/* Makes buffers of `bytes` for the rank. */
shmccl_status transfers_add_rank(int rank, int device, size_t bytes);
shmccl_status transfers_set_peer_access(int rank, int peer, bool is_enabled);
/* Starts the transfers together. Each moves fresh data, in `copies` adjacent copies of `copy_bytes`. */
shmccl_status transfers_run(struct timed_transfer *transfers, int count, size_t copy_bytes, int copies);
