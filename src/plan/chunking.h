/* How a call is cut into shards and chunks, and how large the frames must be for that. */
#pragma once

#include "plan/call.h"
#include "plan/fabric.h"

/* A copy costs a few runtime calls whatever its size, so the copy engines' frames and chunks are larger. */
#define COPY_SCALE 32

#define LEAST_FRAME_BYTES(ranks) (MOST_STEPS(ranks) * LINE_BYTES)

/* `piece` is what SHMCCL_PIECE or SHMCCL_TUNE asks for, or 0. */
struct chunk_limits chunk_limits_for(enum route route, enum collective collective, size_t piece);

/* The frames that would hold the largest chunks of every plan. With less memory, chunks get smaller. */
size_t host_frame_bytes(int size, const struct settings *settings);
size_t kernel_frame_bytes(int size, const struct settings *settings);

/* The kernel's frame that attach has made room for. */
static inline size_t fabric_frame_bytes(const struct fabric *fabric, int size,
                                        const struct settings *settings)
{
    return fabric->kernel_frame_bytes ? fabric->kernel_frame_bytes : kernel_frame_bytes(size, settings);
}

/* A route's frame, given the kernel's. A graph's one channel has the memory of all the copy engines'. */
static inline size_t route_frame_bytes(enum route route, size_t kernel_frame, bool is_captured)
{
    return kernel_frame * (!route_has_copies(route) ? 1
                           : is_captured            ? COPY_SCALE * COPY_CHANNEL_COUNT
                                                    : COPY_SCALE);
}

/* For shards of up to `longest` bytes, and slots of `room` bytes. */
struct chunking chunking_for(const struct chunk_limits *limits, struct coding coding, size_t room,
                             uint64_t longest);

/* Fills in the call's shards, and picks a chunk and a channel count that are the same on all ranks. */
struct chunking call_chunking(struct call *call, const struct schedule *schedule, size_t frame_bytes);
