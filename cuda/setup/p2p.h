/* Opens the peers' inboxes: through CUDA IPC, or as plain pointers within a process. */
#pragma once

#include "cuda/setup/topology.h"

/* A rank exports one allocation: the P2P flags of every writer, and then an inbox for each. */
struct p2p {
    struct gpu_context *context;
    const struct rank_card *cards;
    char *exported;
    char *imported[GPU_RANKS];
    uint64_t enabled; /* the thread ranks for whose GPU this attach enabled peer access */
    uint64_t holders; /* the ranks that may have `exported` open */
};

/* Collective. `pairs` gets, for each rank, the peers with which both have opened the other's memory. */
shmccl_status p2p_open(struct p2p *p2p, uint64_t *pairs);
/* Gives the flags a value that no wait accepts. */
shmccl_status p2p_reset_flags(const struct p2p *p2p, cudaStream_t stream);
/* Collective. Keeps the `pairs` whose test data arrived both ways, in the fabric, and closes the others. */
shmccl_status p2p_keep_proven(struct p2p *p2p, const uint64_t *pairs, uint64_t intact);
void p2p_close(struct p2p *p2p);
