/* The collective kernels, and their arguments. All pointers here are device addresses. */
#pragma once

#include "monitor/lane.h"
#include "plan/operands.h"

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GPU_RANKS SHMCCL_MAX_GPU_RANKS
#define MOST_GPU_WAITS (2 * GPU_RANKS + 1)

/* The counters of each rank in the stream lane. */
enum stream_counter {
    STREAM_STOP = COUNTER_FINISHED + 1, /* an enum stop; monitors set it */
    STREAM_HELD,          /* HELD_MARK from when a kernel gives up a call, until the streams are released */
    STREAM_HOLDS_IMPORTS, /* not 0 while the rank may write to its peers' inboxes */
    STREAM_ARRIVED,       /* counts the calls whose start a peer waits for outside a kernel */
    STREAM_POSTED,        /* the copy engines' progress in writing slots */
    STREAM_CONSUMED,      /* their progress in reading slots */
    STREAM_REDUCED,       /* the progress of the rank's reducer thread, in both */
    STREAM_PROGRESS,      /* the kernel's progress, one for each channel */
    STREAM_COUNTER_COUNT = STREAM_PROGRESS + CHANNEL_COUNT
};

enum stop {
    STOP_NONE,
    STOP_HOLD,   /* the communicator has failed: a kernel gives up its call, but holds its stream */
    STOP_RELEASE /* a kernel gives up its call and returns */
};

/* A stream wait for 0 does not pass this value. */
#define HELD_MARK UINT64_MAX

/*
 * P2P data goes to the reader's GPU and counters go to the host, so a counter may overtake the data that it
 * announces. The writer therefore also stores its progress in a flag in the reader's memory, one for each
 * channel, and the reader waits for the counter and then for the flag. The flags of send/recv follow these.
 */
#define P2P_FLAGS_BYTES ((size_t)CHANNEL_COUNT * LINE_BYTES)

struct kernel_p2p {
    struct inboxes inboxes;
    char *local_flags[GPU_RANKS];
    char *remote_flags[GPU_RANKS];
};

/*
 * An LL all-reduce needs no counter: each 4 bytes of data share an 8-byte word with a flag, which is the low
 * half of the count of such calls. Calls alternate between two rows of words. Each call also rewrites one
 * word beyond its data, in rotation, so no flag lives long enough to be taken for a new one after the wrap.
 */
#define LL_ROW_WORDS 4096
#define LL_RANK_BYTES (2 * LL_ROW_WORDS * sizeof(uint64_t))
#define LL_FIRST_COUNT (UINT32_MAX - 16)

/* In device memory, and advanced by the kernel, since a graph replays it without the host. */
struct kernel_state {
    uint64_t sequence; /* of the last ended call */
    uint64_t ll_count;
    uint64_t has_given_up;          /* then later kernels publish nothing: their input may be garbage */
    uint64_t lost_flags[GPU_RANKS]; /* not 0 if that peer's P2P flag did not come during a probe */
    uint32_t ended_blocks;
    struct channel channels[CHANNEL_COUNT];
};

/* What the kernels need to know of a rank for as long as it is attached. */
struct kernel_rank {
    struct lane lane;
    struct kernel_state *state;
    char *ll_words;
    int rank;
    int size;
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
    BODY_LL,
    BODY_WALK
};

/* One launch: a whole collective, or a part of one. */
struct kernel_call {
    struct kernel_rank self;
    enum kernel_body body;
    bool begins;      /* publishes the header */
    bool ends;        /* matches the peers' headers, and advances the state */
    bool holds;       /* if it gives up, it spins until it is released */
    bool is_probe;    /* a P2P flag may never come, so the wait for it is bounded */
    uint64_t arrival; /* if not 0, stored to STREAM_ARRIVED at the beginning */
    uint64_t kind;
    uint64_t count;
    uint64_t checksum;
    uint64_t factor;
    const void *device_factor; /* if not NULL, stands in for `factor` */
    uint8_t dtype;
    uint8_t op;
    const char *input;
    char *output;
    struct chunking chunking; /* an LL call is one chunk in one channel */

    /* BODY_WALK runs the moves from position `first` up to, but not including, `last`. */
    uint64_t first;
    uint64_t last;
    struct outboxes outboxes;
    struct kernel_p2p p2p;
    struct schedule schedule; /* its pointers are the host's; the arrays follow */
    struct step steps[MOST_STEPS(GPU_RANKS)];
    struct operand operands[MOST_OPERANDS(GPU_RANKS)];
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
/* Copies one counter to another, with the loads and stores that calls use for them. */
cudaError_t kernel_launch_echo(void *to, void *from, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
