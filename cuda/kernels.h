/* The kernels, and what they are given. All pointers here are device addresses. */
#ifndef SHMCCL_CUDA_KERNELS_H
#define SHMCCL_CUDA_KERNELS_H

#include "plan/walk.h"
#include "shm/lane.h"

#include <cuda_runtime_api.h>
#include <shmccl/shmccl.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GPU_RANKS SHMCCL_MAX_GPU_RANKS

/* Few blocks, so that the backward pass keeps the GPU. Each is a channel of its own. */
#define CHANNEL_COUNT 8

/* The counters of each rank in the stream lane. */
enum stream_counter {
    STREAM_STOP =
        COUNTER_FINISHED + 1, /* not 0 once the communicator has failed; the rank's monitor sets it */
    STREAM_HOLDS_IMPORTS,     /* not 0 while the rank may write to its peers' inboxes */
    STREAM_ARRIVED,           /* counts the calls whose start a peer waits for outside a kernel */
    STREAM_POSTED,            /* the copy engines' progress in writing slots */
    STREAM_CONSUMED,          /* and in reading them */
    STREAM_REDUCED,           /* the progress of the rank's reducer thread, in both */
    STREAM_PROGRESS,          /* the kernel's progress, one for each channel */
    STREAM_COUNTER_COUNT = STREAM_PROGRESS + CHANNEL_COUNT
};

/*
 * A tiny all-reduce needs no counter: each 4 bytes of data share an 8-byte word with a flag, which is the low
 * half of the count of such calls. Calls alternate between two rows of words. Each call also rewrites one
 * word beyond its data, in rotation, so no flag lives long enough to be taken for a new one after the wrap.
 */
#define TINY_ROW_WORDS 4096
#define TINY_RANK_BYTES (2 * TINY_ROW_WORDS * sizeof(uint64_t))
#define TINY_FIRST_COUNT (UINT32_MAX - 16)

/* In device memory, and advanced by the kernel, since a graph replays it without the host. */
struct kernel_state {
    uint64_t sequence; /* of the last ended call */
    uint64_t tiny_count;
    uint32_t ended_blocks;
    struct channel channels[CHANNEL_COUNT];
};

/* What the kernels need to know of a rank for as long as it is attached. */
struct kernel_rank {
    struct lane lane;
    struct kernel_state *state;
    char *tiny_words;
    uint64_t frame_bytes;
    int rank;
    int size;
};

/* Where a route's outboxes lie. Each has CHANNEL_COUNT channels of FRAME_COUNT frames. */
struct kernel_route {
    const char *from[GPU_RANKS]; /* each writer's, as this rank reads it */
    char *to[GPU_RANKS];         /* this rank's, as each reader reads it */
    bool is_shared;              /* all readers read one copy */
};

/* How sources are combined. */
struct arithmetic {
    uint8_t dtype;
    uint8_t op;
    bool reduces; /* else the one source is copied */
    uint8_t divisor;
};

enum kernel_body {
    BODY_NONE,
    BODY_TINY,
    BODY_WALK
};

/* One launch: a whole collective, or a stretch of one. */
struct kernel_call {
    struct kernel_rank self;
    enum kernel_body body;
    bool begins;      /* publishes the header */
    bool ends;        /* matches the peers' headers, and advances the state */
    uint64_t arrival; /* if not 0, stored to STREAM_ARRIVED at the beginning */
    uint64_t kind;
    uint64_t count;
    uint64_t balance;
    uint64_t factor;
    const void *device_factor; /* if not NULL, stands in for `factor` */
    uint8_t dtype;
    uint8_t op;
    const char *input;
    char *output;
    struct pace pace; /* a tiny call is one chunk in one channel */

    /* BODY_WALK runs the moves from position `first` up to, but not including, `last`. */
    uint64_t first;
    uint64_t last;
    struct kernel_route route;
    struct schedule schedule; /* its pointers are the host's; the arrays follow */
    struct step steps[MOST_STEPS(GPU_RANKS)];
    struct link links[MOST_LINKS(GPU_RANKS)];
    struct span inputs[GPU_RANKS];
    struct span outputs[GPU_RANKS];
};

/* One step's arithmetic on memory that no peer is writing, within a call that has begun. */
struct kernel_local {
    struct kernel_rank self;
    struct arithmetic arithmetic;
    int source_count;
    uint8_t ranks[GPU_RANKS];
    const char *sources[GPU_RANKS];
    char *target;
    uint32_t bytes;
};

/* Loads every kernel on the current device: a first launch could otherwise wait for a spinning one. */
cudaError_t kernels_load(void);

cudaError_t kernel_launch_call(const struct kernel_call *call, cudaStream_t stream);
cudaError_t kernel_launch_local(const struct kernel_local *local, cudaStream_t stream);
/* Stores a counter after the stream's earlier work, where the driver has no operation for that. */
cudaError_t kernel_launch_store(void *counter, uint64_t value, cudaStream_t stream);

#ifdef __cplusplus
}
#endif

#endif
