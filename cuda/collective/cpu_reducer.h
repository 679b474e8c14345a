/*
 * The CPU's part in a recipe with reducers: a thread for each rank, which walks the reducer's schedule over
 * the copy engines' slots. It starts with the first such call, never calls CUDA, and sleeps while it has no
 * call.
 */
#pragma once

#include "base/wait.h"
#include "cuda/runtime/context.h"

#include <pthread.h>

/* How far the caller may enqueue ahead of the thread. */
#define REDUCER_QUEUE_LENGTH 64

struct cpu_reducer {
    const struct gpu_context *context;
    struct reducer_call {
        struct call_kind kind;
        struct chunking chunking;
        struct channel channels[COPY_CHANNEL_COUNT];
        struct span shard; /* a reducer works on the shard of its rank */
    } queue[REDUCER_QUEUE_LENGTH];
    _Atomic uint64_t submitted;
    _Atomic uint64_t completed;
    struct bell submission_bell;
    _Atomic uint32_t should_stop;
    pthread_t thread;
    bool is_running;
};

/* If not, `awaited` says what to wait for. */
bool cpu_reducer_has_room(struct cpu_reducer *reducer, struct awaited *awaited);
/* Must be given every eager call on the copy engines as it begins, with or without reducers. */
shmccl_status cpu_reducer_submit(struct cpu_reducer *reducer, const struct call *call,
                                 struct chunking chunking, const struct channel *channels);
/* After the rank's stream calls have ended. */
void cpu_reducer_stop(struct cpu_reducer *reducer);
