/* What the parts of an attached device share. Calls change only `order`, `known` and `copy_bases`. */
#pragma once

#include "cuda/device/kernels.h"
#include "cuda/runtime/call_order.h"
#include "cuda/runtime/known_arguments.h"
#include "cuda/runtime/stream_ops.h"
#include "monitor/team.h"
#include "plan/chunking.h"
#include "plan/fabric.h"
#include "plan/schedule_table.h"

/*
 * A region of the shared file: the stream lane, each rank's totals of replays and its LL words, the control
 * lines of send/recv, and then each rank's outboxes. It is pinned, except on the staged route, where only
 * send/recv has outboxes here.
 */
struct staging {
    struct extent extent;
    char *host;
    char *device; /* NULL unless it is pinned */
    bool is_registered;
    struct lane lane; /* at its host address */
    size_t ll_offset;
    size_t sendrecv_offset;
    size_t outbox_offset;
    size_t rank_bytes; /* of a rank's outboxes: kernel, copy engines, send/recv */
    size_t kernel_frame_bytes;
    size_t copy_frame_bytes;
};

struct gpu_context {
    struct team *team;
    int device;
    struct fabric fabric;
    struct schedule_table schedules;
    struct schedule_table serial_schedules; /* for the copy engines */
    struct staging staging;
    struct kernel_rank self;
    struct kernel_p2p p2p;
    struct stream_ops stream_ops;
    cudaStream_t stream; /* for set-up, and for the messages that a group forks off */
    struct call_order order;
    struct known_arguments known;
    struct hold *hold;
    size_t device_bytes;                             /* of GPU memory that attach has allocated and kept */
    _Atomic uint64_t copy_bases[COPY_CHANNEL_COUNT]; /* of the copy engines' latest calls, for the monitor */
};

/* For GPU memory that the communicator keeps. */
static inline cudaError_t context_allocate(struct gpu_context *context, void **memory, size_t bytes)
{
    cudaError_t error = cudaMalloc(memory, bytes);
    context->device_bytes += error == cudaSuccess ? bytes : 0;
    return error;
}

#define REPLAY_RANK_BYTES round_up(sizeof(struct replay_total[LANE_ROWS]), LINE_BYTES)

/* This rank's. `region` is the staging memory's host or device address. */
static inline struct replay_total *replay_totals(const struct gpu_context *context, char *region)
{
    size_t lane_bytes = context->team->size * lane_rank_bytes(context->staging.lane);
    return (struct replay_total *)(region + lane_bytes + context->team->rank * REPLAY_RANK_BYTES);
}

static inline size_t kernel_outbox_bytes(const struct staging *staging)
{
    return staging->kernel_frame_bytes * FRAME_COUNT * CHANNEL_COUNT;
}

/* The slots for the messages from one rank to another: their share of an outbox as large as the kernel's. */
static inline size_t connection_bytes(const struct gpu_context *context)
{
    return round_down(context->staging.kernel_frame_bytes / context->team->size, LINE_BYTES) * FRAME_COUNT *
           CHANNEL_COUNT;
}

/* Between any buffers that the GPU can address. A kernel is preferred, since it never blocks the caller. */
static inline shmccl_status context_copy(const struct gpu_context *context, char *to, const char *from,
                                         uint32_t bytes, cudaStream_t stream)
{
    if (context->fabric.is_staged)
        return CUDA_CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
    struct kernel_local local = {
        .self = context->self, .part_count = 1, .parts = {{from, .output = to, .bytes = bytes}}};
    return CUDA_CHECK(kernel_launch_local(&local, stream));
}

static inline size_t copy_outbox_bytes(const struct staging *staging)
{
    return staging->copy_frame_bytes * SERIAL_FRAME_COUNT * COPY_CHANNEL_COUNT;
}

/*
 * The slots of the copy engines, and behind those in each frame the reducer's. `region` is the staging
 * memory's host or device address.
 */
static inline struct memory_map copy_memory_map(const struct gpu_context *context, char *region,
                                                size_t frame_bytes, struct chunking chunking)
{
    const struct staging *staging = &context->staging;
    char *first = region + staging->outbox_offset + kernel_outbox_bytes(staging);
    return (struct memory_map){.outboxes = {first, staging->rank_bytes, frame_bytes},
                               .reducer_outboxes = {first + (size_t)context->team->size *
                                                                slot_stride(chunking.coding, chunking.chunk),
                                                    staging->rank_bytes, frame_bytes}};
}
