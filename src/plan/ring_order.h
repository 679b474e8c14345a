/* The order of the GPUs in the ring: a pure function of what lies between them. */
#pragma once

#include "topo/machine.h"

struct ring_links {
    int size;                                                      /* up to SHMCCL_MAX_GPU_RANKS */
    uint8_t distances[SHMCCL_MAX_GPU_RANKS][SHMCCL_MAX_GPU_RANKS]; /* as from machine_distance */
    uint64_t p2p[SHMCCL_MAX_GPU_RANKS];                            /* for each GPU, those that it reaches */
};

/* Of the machine's GPUs, or of as many as a ring can have. `p2p` may be NULL. */
struct ring_links ring_links_of(const struct machine *machine, const uint64_t *p2p);

/*
 * Takes the rings with P2P on every hop, or all rings if there is no such one. Of these it picks the one with
 * the fewest hops of the longest distance, then of the next, and so on; and of equals, the first in
 * dictionary order. The search is exact, and fails only if it cannot have its 2 MiB.
 */
shmccl_status ring_order(const struct ring_links *links, uint8_t *ring);
