/* Enqueues the copies and kernels of one batch of moves, whose waits have been met. */
#pragma once

#include "cuda/runtime/context.h"

struct copy_memory {
    const struct gpu_context *context;
    char *scratch; /* a frame for each channel, into which it downloads what it reduces or relays */
    /* For the current call. */
    struct memory_map on_host;
    struct memory_map on_device; /* the same slots, as kernels address them */
    bool has_host_buffer;
};

struct copy_batch {
    const struct call *call;
    const struct walk *walk;
    cudaStream_t stream;
    struct move moves[GPU_RANKS];
    int move_count;
    uint64_t progress; /* to signal after it */
    /* Set by copy_batch_enqueue. */
    bool reads_slots;
    bool writes_slots;
};

shmccl_status copy_batch_enqueue(const struct copy_memory *memory, struct copy_batch *batch);
