/* The ranks' GPUs, and where they sit in the machine. The same on all ranks. */
#pragma once

#include "cuda/runtime/context.h"
#include "plan/ring_order.h"

struct rank_card {
    char uuid[16];
    char bus_id[BUS_ID_BYTES];
    uint64_t process;
    int device; /* in that process */
    bool has_watchdog;
    bool has_blocking_launches;
};

struct gpu_topology {
    struct rank_card cards[GPU_RANKS];
    struct gpu_placement {
        struct ring_links links;
        int numa_nodes[GPU_RANKS]; /* -1 if it is unknown, or the machine has only one */
    } placement;
};

/* Collective. Also tells the fabric of watchdogs, shared GPUs and blocking launches. */
shmccl_status topology_gather(struct gpu_context *context, struct gpu_topology *topology);

/* Sets the fabric's ring, once P2P is proven. */
shmccl_status topology_order_ring(struct gpu_context *context, const struct gpu_topology *topology);
