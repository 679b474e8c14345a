/* An attached device, for the files of this folder. */
#ifndef SHMCCL_CUDA_STATE_H
#define SHMCCL_CUDA_STATE_H

#include "cuda/exchange.h"
#include "cuda/gpu.h"
#include "cuda/kernels.h"
#include "cuda/reducer.h"
#include "cuda/stream_ops.h"
#include "plan/book.h"
#include "plan/ring_order.h"
#include "shm/watch.h"

#define ATTACH_ACTIVITY "comm_attach_device"

/* A rank's GPU, as it tells its peers. */
struct rank_card {
    char uuid[16];
    char bus_id[BUS_ID_BYTES];
    uint64_t process;
    int device; /* in that process */
    bool has_watchdog;
    bool has_blocking_launches;
};

/* Where the ranks' GPUs sit in the machine; the same on all ranks. */
struct sites {
    struct ring_links links;
    int nodes[GPU_RANKS]; /* of NUMA; -1 if it is unknown, or the machine has only one */
};

/* A region of the shared file that the GPU can address. */
struct pinned {
    struct extent extent;
    char *host;
    char *device;
    bool is_registered;
};

/* The pinned region: the lane, all ranks' tiny words, the messages' board, and then each rank's outboxes. */
struct staging {
    struct pinned pinned;
    struct lane lane; /* at its host address */
    size_t tiny_offset;
    size_t board_offset;
    size_t outbox_offset;
    size_t rank_bytes; /* of one rank's outboxes: for the kernel, copy engines, reducer and messages */
    size_t reducer_frame_bytes;
    struct capacity kernel;
    struct capacity copy;
};

/* For P2P: this rank's exported device memory, with an inbox for each writer, and the peers' as opened here.
 */
struct peers {
    char *slab;
    char *opened[GPU_RANKS];
    uint64_t enabled; /* the thread ranks for whose GPU this attach enabled peer access */
    uint64_t holders; /* the ranks that may have this rank's slab open */
};

/* A reduction on copy engines goes through one of a few stages in device memory, so that successive ones
 * overlap. */
#define STAGE_COUNT 3

enum copy_stream {
    COPY_UP,
    COPY_DOWN,
    COPY_COMPUTE,
    COPY_STREAM_COUNT
};

enum gpu_event {
    EVENT_CHAIN,          /* after the communicator's last stream call */
    EVENT_CHAIN_IN_GRAPH, /* the same, within a capture */
    EVENT_HANDOVER,       /* recorded and waited for at once */
    EVENT_STAGE_FREE,
    EVENT_UPLOADED = EVENT_STAGE_FREE + STAGE_COUNT,
    EVENT_COUNT = EVENT_UPLOADED + FRAME_COUNT
};

struct copier {
    cudaStream_t streams[COPY_STREAM_COUNT];
    char *stages;
    struct channel channel;
    _Atomic uint64_t base_for_monitor;
    /* The call in hand. */
    struct walk walk;
    uint64_t reductions;
    bool has_host_buffer;
};

enum phase {
    PHASE_BEGIN,
    PHASE_MOVE,
    PHASE_END
};

struct gpu {
    struct team *team;
    int device;
    struct rank_card cards[GPU_RANKS];
    struct sites sites;
    bool reads_pageable_memory;
    bool is_thread_rank; /* it has a peer in this process */
    bool is_gated;
    bool may_capture; /* if so, captured calls are never gated */
    const char *gating_reason;
    bool any_has_watchdog;
    bool is_wedged;      /* a kernel never ended, so no CUDA call that waits for the device may be made */
    bool launches_aside; /* during the proof of P2P, if launches block */
    struct fabric fabric;
    struct book book;
    struct stream_ops stream_ops;
    struct staging staging;
    struct peers peers;
    struct kernel_rank self;
    struct kernel_route routes[ROUTE_COUNT];
    struct copier copier;
    struct reducer reducer;
    struct exchange exchange;
    cudaEvent_t events[EVENT_COUNT];
    struct watch watch;
    struct watcher watcher;

    uint64_t arrivals;
    bool has_captured;
    unsigned long long last_capture;
    bool is_capturing;                            /* as gpu_check_stream last found */
    struct channel gated_channels[CHANNEL_COUNT]; /* the kernel's, as the host follows them */

    /* The call in hand. */
    enum phase phase;
    bool is_call_gated; /* also where copy engines are forced and there are no stream waits */
    struct kernel_call launch;
};

static inline size_t kernel_outbox_bytes(const struct gpu *gpu)
{
    return gpu->staging.kernel.frame_bytes * FRAME_COUNT * CHANNEL_COUNT;
}

/* Where in the pinned region a slot of the copy engines lies. The writer may be a reducer. */
static inline size_t copy_slot_offset(const struct gpu *gpu, const struct walk *walk, const struct move *move,
                                      int writer, int slot)
{
    const struct staging *staging = &gpu->staging;
    size_t outbox =
        staging->outbox_offset + writer % gpu->team->size * staging->rank_bytes + kernel_outbox_bytes(gpu);
    if (writer < gpu->team->size)
        return outbox + walk_slot_offset(walk, move, slot, staging->copy.frame_bytes);
    return outbox + FRAME_COUNT * staging->copy.frame_bytes +
           walk_slot_offset(walk, move, slot, staging->reducer_frame_bytes);
}

/* The slots for the messages from one rank to another: their share of an outbox as large as the kernel's. */
static inline size_t way_bytes(const struct gpu *gpu)
{
    return round_down(gpu->staging.kernel.frame_bytes / gpu->team->size, LINE_BYTES) * FRAME_COUNT *
           CHANNEL_COUNT;
}

/* One writer's part of a slab: the mirror of that writer's kernel outbox, and the slots for its messages. */
static inline size_t inbox_bytes(const struct gpu *gpu)
{
    return kernel_outbox_bytes(gpu) + way_bytes(gpu);
}

/* Whether a pair of ranks has proven P2P. */
static inline bool gpu_has_p2p(const struct gpu *gpu, int peer)
{
    return gpu->fabric.p2p[gpu->team->rank] & rank_bit(peer);
}

/* ---- sites.c ---- */

shmccl_status sites_find(struct gpu *gpu);       /* collective; once the cards are known */
shmccl_status sites_order_ring(struct gpu *gpu); /* sets fabric.ring, once P2P is proven */

/* ---- staging.c ---- */

/* Takes one that is zeroed or half made too. */
void pinned_close(struct pinned *pinned);

shmccl_status staging_open(struct gpu *gpu);

/* ---- peers.c and probe.c ---- */

/* Collective. Opens and proves what P2P there is, and sets fabric.p2p and the P2P route. */
shmccl_status peers_open(struct gpu *gpu);
void peers_close(struct gpu *gpu);

/* Collective. Sends patterns to and from the ranks in `peers`, and tells whose arrived whole. */
shmccl_status probe_p2p(struct gpu *gpu, uint64_t peers, uint64_t *whole);
/* Launches gpu->launch from a thread that can be left behind, since a launch that blocks may never return. */
shmccl_status probe_launch_aside(struct gpu *gpu, cudaStream_t stream);

/* ---- chain.c: a communicator's stream calls run one after the other, whatever their streams ---- */

shmccl_status chain_begin(struct gpu *gpu, cudaStream_t stream, bool is_captured);
shmccl_status chain_end(struct gpu *gpu, cudaStream_t stream, bool is_captured);
/* Later work on `to` waits for the work so far on `from`. */
shmccl_status chain_hand_over(const struct gpu *gpu, cudaStream_t from, cudaStream_t to);

/* ---- gate.c ---- */

/* Whether the peers have met `needs` of `counter` already. If not, `awaited` is set to one of
 * them. */
bool gate_is_open(const struct gpu *gpu, struct task *task, int counter, const struct need *needs, int count);
/* The same for any walker, such as a reducer, for which its own rank's GPU is a peer. */
bool gate_is_open_for(const struct gpu *gpu, int self, struct awaited *awaited, int counter,
                      const struct need *needs, int count);
/* Makes the stream wait for them, unless the call is gated: then the host has seen the gate open. */
shmccl_status gate_hold_stream(const struct gpu *gpu, cudaStream_t stream, int counter,
                               const struct need *needs, int count);
/* Stores this rank's counter after the stream's earlier work. */
shmccl_status gate_signal(const struct gpu *gpu, cudaStream_t stream, int counter, uint64_t value);
/* The same for any word, at its device address. */
shmccl_status gate_store(const struct gpu *gpu, cudaStream_t stream, shared_word *word, uint64_t value);

/* ---- copier.c: the memcpy route, between a call's beginning and its end ---- */

shmccl_status copier_begin(struct gpu *gpu, struct call *call);
/* Enqueues up to one tick. `state` is TASK_ENDED after the last. */
shmccl_status copier_advance(struct gpu *gpu, struct task *task, enum task_state *state);
/* Makes the caller's stream wait for the copies; after a failure too. */
shmccl_status copier_end(struct gpu *gpu, const struct call *call);

#endif
