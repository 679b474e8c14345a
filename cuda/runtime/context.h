/* An attached device, for the files of this folder. */
#pragma once

#include "cuda/collective/cpu_reducer.h"
#include "cuda/collective/staged.h"
#include "cuda/device/kernels.h"
#include "cuda/gpu.h"
#include "cuda/runtime/hold.h"
#include "cuda/runtime/stream_ops.h"
#include "cuda/sendrecv/executor.h"
#include "monitor/watch.h"
#include "plan/ring_order.h"
#include "plan/schedule_table.h"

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
struct gpu_topology {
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

/*
 * The pinned region: the lane, all ranks' tiny words, the messages' board, and then each rank's outboxes. On
 * the staged route it is not pinned, and the only outboxes are those of messages.
 */
struct staging {
    struct pinned pinned;
    struct lane lane; /* at its host address */
    size_t ll_offset;
    size_t board_offset;
    size_t outbox_offset;
    size_t rank_bytes; /* of one rank's outboxes: for the kernel, copy engines, reducer and messages */
    size_t reducer_frame_bytes;
    struct capacity kernel;
    struct capacity copy;
};

/*
 * For P2P: this rank's exported device memory, and the peers' as opened here. It has the flags of every
 * writer, and then an inbox for each.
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
    struct gpu_topology topology;
    bool reads_pageable_memory;
    bool is_thread_rank; /* it has a peer in this process */
    bool is_gated;
    bool may_capture; /* if so, captured calls are never gated */
    const char *gating_reason;
    bool any_has_watchdog;
    bool is_wedged;      /* a kernel never ended, so no CUDA call that waits for the device may be made */
    bool launches_aside; /* during a test transfer, if launches block */
    struct fabric fabric;
    struct schedule_table schedules;
    struct stream_ops stream_ops;
    struct staging staging;
    struct peers peers;
    struct kernel_rank self;
    struct kernel_route routes[ROUTE_COUNT];
    struct copier copier;
    struct reducer reducer;
    struct sendrecv sendrecv;
    struct staged staged;
    struct hold hold;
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
static inline size_t endpoint_bytes(const struct gpu *gpu)
{
    return round_down(gpu->staging.kernel.frame_bytes / gpu->team->size, LINE_BYTES) * FRAME_COUNT *
           CHANNEL_COUNT;
}

/* One writer's part of a slab: the mirror of that writer's kernel outbox, and the slots for its messages. */
static inline size_t inbox_bytes(const struct gpu *gpu)
{
    return kernel_outbox_bytes(gpu) + endpoint_bytes(gpu);
}

/* A writer has flags for its collectives, and behind them flags for its messages. */
static inline size_t slab_flags_bytes(int writers)
{
    return 2 * P2P_FLAGS_BYTES * writers;
}

/* Whether a pair of ranks has proven P2P. */
static inline bool gpu_has_p2p(const struct gpu *gpu, int peer)
{
    return gpu->fabric.p2p[gpu->team->rank] & rank_bit(peer);
}

/* ---- sites.c ---- */

shmccl_status topology_find(struct gpu *gpu);       /* collective; once the cards are known */
shmccl_status topology_order_ring(struct gpu *gpu); /* sets fabric.ring, once P2P is proven */

/* ---- routes.c and fault.c ---- */

/* Collective. Opens and proves every route that it can, and fills in the fabric. */
shmccl_status routes_open(struct gpu *gpu);
/* Collective. `fault` becomes the last error of the first rank whose status is one, or else empty. */
shmccl_status fault_agree(struct team *team, shmccl_status mine, struct phrase *fault);

/* ---- staging.c ---- */

/* Takes one that is zeroed or half made too. */
void pinned_close(struct pinned *pinned);

/* These are collective. If any rank cannot pin the region, the first sets `fault` and leaves none open. */
shmccl_status staging_open_pinned(struct gpu *gpu, struct phrase *fault);
shmccl_status staging_open_unpinned(struct gpu *gpu); /* in place of the pinned one, if that is open */
/* While no call is under way. Gives every counter its first value, and has the monitor watch them. */
shmccl_status staging_reset(struct gpu *gpu);
void staging_warn_of_shortage(struct gpu *gpu);

/* ---- peers.c ---- */

/* Collective. Opens and proves what P2P there is, and sets fabric.p2p and the P2P route. */
shmccl_status peers_open(struct gpu *gpu);
void peers_close(struct gpu *gpu);

/* ---- probe_counters.c and probe.c ---- */

/* These two involve no peer. An error is a fault of this rank's GPU, unless it has failed the communicator.
 */
shmccl_status probe_counters(struct gpu *gpu);
shmccl_status probe_stream_waits(struct gpu *gpu);

/* A test has this long. Its clock starts out zeroed, and leaves out the time for which the process is
 * stopped. */
#define PROBE_SECONDS 10.0

struct probe_clock {
    double seconds;
    double last_look;
};

bool probe_is_late(struct probe_clock *clock, double seconds);

struct proof {
    uint64_t intact; /* the ranks whose pattern arrived */
    bool has_stalled;
};

/* Collective. Sends patterns to and from the ranks in `peers`. */
shmccl_status probe_route(struct gpu *gpu, enum route route, uint64_t peers, struct proof *proof);
/* Launches gpu->launch from a thread that can be left behind, since a launch that blocks may never return. */
shmccl_status probe_launch_aside(struct gpu *gpu, cudaStream_t stream);

/* ---- chain.c: a communicator's stream calls run one after the other, whatever their streams ---- */

shmccl_status chain_begin(struct gpu *gpu, cudaStream_t stream, bool is_captured);
shmccl_status chain_end(struct gpu *gpu, cudaStream_t stream, bool is_captured);
shmccl_status chain_query(const struct gpu *gpu, bool *is_idle);
/* Later work on `to` waits for the work so far on `from`. */
shmccl_status chain_hand_over(const struct gpu *gpu, cudaStream_t from, cudaStream_t to);

/* ---- gate.c ---- */

/* Whether the peers have met `needs` of `counter` already. If not, `awaited` is set to one of
 * them. */
bool gate_is_open(const struct gpu *gpu, struct task *task, int counter, const struct wait_target *needs,
                  int count);
/* The same for any walker, such as a reducer, for which its own rank's GPU is a peer. */
bool gate_is_open_for(const struct gpu *gpu, int self, struct awaited *awaited, int counter,
                      const struct wait_target *needs, int count);
/* For a task that waits for no one counter: it naps, and only a failure cuts that short. */
void gate_nap(const struct gpu *gpu, struct task *task);
/* Makes the stream wait for them, unless the call is gated: then the host has seen the gate open. */
shmccl_status gate_hold_stream(const struct gpu *gpu, cudaStream_t stream, int counter,
                               const struct wait_target *needs, int count);
/* Stores this rank's counter after the stream's earlier work. */
shmccl_status gate_signal(const struct gpu *gpu, cudaStream_t stream, int counter, uint64_t value);
/* The same for any word, at its device address. */
shmccl_status gate_store(const struct gpu *gpu, cudaStream_t stream, shared_word *word, uint64_t value);

/* ---- copier.c: the memcpy route, between a call's beginning and its end ---- */

/* Between any buffers that the GPU can address. Unlike cudaMemcpyAsync, a kernel never blocks the caller. */
shmccl_status copier_copy_any(const struct gpu *gpu, char *to, const char *from, uint32_t bytes,
                              cudaStream_t stream);
shmccl_status copier_begin(struct gpu *gpu, struct call *call);
/* Enqueues up to one tick. `state` is TASK_ENDED after the last. */
shmccl_status copier_advance(struct gpu *gpu, struct task *task, enum task_state *state);
/* Makes the caller's stream wait for the copies; after a failure too. */
shmccl_status copier_end(struct gpu *gpu, const struct call *call);
