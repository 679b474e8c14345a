/* Stream calls. No header directly in cuda/ needs a CUDA header, and stub/ serves all without a toolkit. */
#pragma once

#include "base/task.h"
#include "monitor/message.h"
#include "plan/call.h"
#include "plan/planner.h"

struct gpu;

/* Whether `device` could be attached, with the reason if not. It involves no peer. */
shmccl_status gpu_check_device(int device);

/* Collective; a failure fails the communicator. */
shmccl_status gpu_attach(struct team *team, int device, struct gpu **gpu);
/* Waits for this rank's stream calls first. Takes NULL. */
void gpu_detach(struct gpu *gpu);

int gpu_device(const struct gpu *gpu);
size_t gpu_device_bytes(const struct gpu *gpu);
const struct fabric *gpu_fabric(const struct gpu *gpu);

struct stream_facts {
    bool is_captured;       /* into a graph */
    bool is_device_current; /* the attached one, in this thread */
};

/* Checks that `stream` can take a call. */
shmccl_status gpu_check_stream(struct gpu *gpu, shmccl_stream stream, struct stream_facts *facts);
/* Checks that the GPU can address the buffer, which `name` names in the error. */
shmccl_status gpu_check_buffer(struct gpu *gpu, const char *name, const void *buffer, bool is_captured);

/* The task that puts `call` on its stream. One runs at a time. */
void gpu_prepare(struct gpu *gpu, struct call *call, struct task *task);
/*
 * For a stream call that may have failed or not run. If the communicator has failed and stops
 * (cuda/runtime/hold.h), later work on `stream` does not run. This thread's last error stays as it is.
 */
void gpu_hold_stream(struct gpu *gpu, shmccl_stream stream);
/*
 * To be called before an abort or a destroy releases this communicator's streams. Waits until its calls end
 * or fail. Then it fails the communicators whose calls may be queued behind them, and would pass on wrong
 * data.
 */
void gpu_fail_dependents(struct gpu *gpu);

/*
 * Runs `work`, which destroys a communicator and so waits for the device. While another communicator holds
 * streams, that would keep the program from destroying the other too; `work` then goes on in the background.
 */
void gpu_run_past_holds(void (*work)(void *), void *argument);
shmccl_status gpu_synchronize(struct gpu *gpu, shmccl_stream stream);
/* From any thread. After a failure of CUDA nothing runs any more, which counts as idle. */
shmccl_status gpu_query(struct gpu *gpu, bool *is_idle);

/* A group's sends and receives on one communicator, which run together. It starts out zeroed. */
struct gpu_batch {
    struct message *messages;
    size_t count;
    size_t capacity;
    bool is_captured;
    struct gpu_sendrecv *executor;   /* once it has begun */
    const struct message *unmatched; /* to or from this rank itself, without the other end */
};

shmccl_status gpu_batch_add(struct gpu_batch *batch, const struct message *message, bool is_captured);
/* The task that puts them on their streams. It must come before the collectives in a list of tasks. */
void gpu_prepare_batch(struct gpu *gpu, struct gpu_batch *batch, struct task *task);
/* To be called on a batch once all tasks of that list have ended, or if none is going to run. */
shmccl_status gpu_conclude_batch(void *work);
