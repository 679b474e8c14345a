/* A transport puts the collectives of some routes on a stream, in phases that the executor calls. */
#pragma once

#include "base/task.h"
#include "cuda/runtime/context.h"
#include "plan/call.h"

/* It is called again until it sets `state` to TASK_ENDED. The call is the task's work. */
typedef shmccl_status transport_phase(void *self, struct task *task, enum task_state *state);

struct transport {
    transport_phase *begin;   /* publishes the header */
    transport_phase *advance; /* moves the data */
    /* Makes the call's stream wait for the work on other streams; after a failure too. May be NULL. */
    shmccl_status (*join)(void *self, const struct call *call);
    transport_phase *end; /* matches the peers' headers */
    /* The driver may defer queued work until its stream is queried, while peers wait for it. May be NULL. */
    shmccl_status (*flush)(void *self, const struct call *call);
};

/* What a test transfer changes. Its P2P flags may never come, so the kernel's waits for them are bounded. */
struct probe_hooks {
    /* If not NULL, stands in for kernel_launch_call. */
    shmccl_status (*launch)(const struct probe_hooks *hooks, const struct kernel_call *launch,
                            cudaStream_t stream);
};
