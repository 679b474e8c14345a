/* The collective kernels, and their arguments. All pointers here are device addresses. */
#pragma once

#include "monitor/lane.h"
#include "monitor/profile_row.h"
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
    STREAM_PACED,         /* the progress of captured calls on copy engines */
    /* The progress in each channel: of the copy engines, of the rank's reducer thread, and of the kernel. */
    STREAM_COPIED,
    STREAM_REDUCED = STREAM_COPIED + COPY_CHANNEL_COUNT,
    STREAM_PROGRESS = STREAM_REDUCED + COPY_CHANNEL_COUNT,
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
 * An LL call needs no counter: each 4 bytes of data share an 8-byte word with a flag, which is the low
 * half of the count of such calls. Calls alternate between two rows of words. Each call also rewrites one
 * word beyond its data, in rotation, so no flag lives long enough to be taken for a new one after the wrap.
 * A row ends in a pair of words for the factor of a scaled sum, which every call writes.
 */
#define LL_DATA_WORDS 4096
#define LL_ROW_WORDS (LL_DATA_WORDS + LINE_BYTES / sizeof(uint64_t))
#define LL_RANK_BYTES (2 * LL_ROW_WORDS * sizeof(uint64_t))
#define LL_FIRST_COUNT (UINT32_MAX - 16)

/* The calls that graphs have replayed, in one row of the report. */
struct replay_total {
    shared_word calls;
    shared_word bytes;
};

/* In device memory, and advanced by the kernel, since a graph replays it without the host. */
struct kernel_state {
    uint64_t sequence; /* of the last ended call */
    uint64_t ll_count;
    uint64_t paced_base;            /* of STREAM_PACED */
    uint64_t has_given_up;          /* then later kernels publish nothing: their input may be garbage */
    uint64_t lost_flags[GPU_RANKS]; /* not 0 if that peer's P2P flag did not come during a probe */
    uint32_t ended_blocks;
    struct channel channels[CHANNEL_COUNT];
    struct replay_total replays[LANE_ROWS];
};

/* What the kernels need to know of a rank for as long as it is attached. */
struct kernel_rank {
    struct lane lane;
    struct kernel_state *state;
    char *ll_words;
    struct replay_total *replays; /* the host's copy of the state's */
    int rank;
    int size;
};

/* How sources are combined. */
struct arithmetic {
    uint8_t dtype;
    uint8_t op;
    bool reduces; /* else the one source is copied */
    uint8_t divisor;
    uint8_t format; /* of the slots */
    bool codes_result;
};

/* What every launch of a call has. A call that may not spin for its peers takes several launches. */
struct kernel_header {
    struct kernel_rank self;
    bool begins; /* publishes the header */
    bool ends;   /* matches the peers' headers, and advances the state */
    bool holds;  /* if it gives up, it spins until it is released */
    uint8_t dtype;
    uint8_t op;
    bool reduces;
    bool is_counted; /* as a replay, at the beginning */
    struct call_count counted;
    uint64_t arrival; /* if not 0, stored to STREAM_ARRIVED at the beginning */
    uint64_t kind;
    uint64_t count;
    uint64_t checksum;
    uint64_t factor;
    const void *device_factor; /* if not NULL, stands in for `factor` */
};

/* An LL call: its launch that begins posts the input, and the one that ends takes the sources. */
struct kernel_ll {
    struct kernel_header header;
    const char *input; /* NULL if this rank has none */
    char *output;
    uint32_t bytes;       /* of a shard */
    uint32_t sources;     /* the ranks whose shards this one takes */
    uint8_t input_shards; /* 1, or one for each rank */
    bool output_per_rank;
};

/* A walk of a schedule, from position `first` up to, but not including, `last`. */
struct kernel_walk {
    struct kernel_header header;
    bool is_probe; /* a P2P flag may never come, so the wait for it is bounded */
    const char *input;
    char *output;
    struct chunking chunking;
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

enum kernel_body {
    BODY_NONE, /* only the header */
    BODY_LL,
    BODY_WALK
};

/* One launch: a whole collective, or a part of one. */
struct kernel_call {
    enum kernel_body body;
    union {
        struct kernel_header header;
        struct kernel_ll ll;
        struct kernel_walk walk;
    };
};

/* A batch of copies or one reduction, on memory that no peer is writing, within a call that has begun. */
struct kernel_local {
    struct kernel_rank self;
    struct arithmetic arithmetic;
    int part_count;
    /* A reduction has a part for each source, and the last has the destinations. */
    struct local_part {
        const char *source;
        char *slot; /* either destination may be NULL */
        char *output;
        uint32_t bytes;
        uint8_t rank;
        bool is_from_slot;
        /* For coded slots. A fixed part may lie in device memory, but a spill is always in the slot itself.
         */
        uint64_t offset; /* in the input */
        const char *source_spill;
        char *slot_spill;
    } parts[GPU_RANKS];
};

/* Stands in for stream operations in a graph, which would replay their values. These count from paced_base.
 */
struct kernel_pace {
    struct kernel_rank self;
    uint64_t signal;             /* first stored to STREAM_PACED, unless it is 0 */
    uint64_t targets[GPU_RANKS]; /* then awaited in each peer's, unless they are 0 */
    bool advances;               /* the base, at the end of a call */
};

/* Loads every kernel on the current device: a first launch could otherwise wait for a spinning one. */
cudaError_t kernels_load(void);

cudaError_t kernel_launch_call(const struct kernel_call *call, cudaStream_t stream);
cudaError_t kernel_launch_local(const struct kernel_local *local, cudaStream_t stream);
cudaError_t kernel_launch_pace(const struct kernel_pace *pace, cudaStream_t stream);
/* Stores a counter after the stream's earlier work, where the driver has no operation for that. */
cudaError_t kernel_launch_store(void *counter, uint64_t value, cudaStream_t stream);
/* Copies one counter to another, as calls load and store them. It loads `repeats` times, one after another.
 */
cudaError_t kernel_launch_echo(void *to, void *from, uint32_t repeats, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
