/*
 * The CPU's part in the `cpu` algorithm: a thread for each rank, which walks that rank's reducer schedule
 * over the copy engines' slots. It starts with the first such call, never calls CUDA, and sleeps while it has
 * no call.
 */
#pragma once

#include "base/task.h"
#include "host/reduce/reduce.h"
#include "plan/call.h"

#include <pthread.h>

/* How far the caller may enqueue ahead of the thread. */
#define REDUCER_QUEUE_LENGTH 64

struct gpu;

struct reducer {
    struct reducer_call {
        union call_kind kind;
        struct chunking chunking;
        struct channel channel;
        struct span piece;
    } queue[REDUCER_QUEUE_LENGTH];
    _Atomic uint64_t submitted;
    _Atomic uint64_t completed;
    struct bell submission_bell;
    _Atomic uint32_t should_stop;
    const struct reduce_table *reduce_table;
    pthread_t thread;
    bool is_running;
};

/* If not, the task's `awaited` says what to wait for. */
bool reducer_has_room(struct gpu *gpu, struct task *task);
/* To be told of every call on copy engines as it begins, whatever its algorithm. */
shmccl_status reducer_follow(struct gpu *gpu, const struct call *call, struct chunking chunking);
/* After the rank's stream calls have ended. */
void reducer_stop(struct gpu *gpu);
