/* Runs a collective as a task on its route's transport, after the communicator's earlier calls. */
#pragma once

#include "cuda/collective/copy_engines.h"
#include "cuda/collective/staged.h"

struct gpu_collectives {
    struct gpu_context *context;
    struct kernel_transport kernel;
    struct copy_transport copy;
    struct staged_transport staged;
    enum phase {
        PHASE_BEGIN,
        PHASE_ADVANCE,
        PHASE_END
    } phase; /* of the current call */
};

/* `collectives` is zeroed. Attach opens the transports that it needs. */
void collectives_init(struct gpu_collectives *collectives, struct gpu_context *context);

/* The task that puts `call` on its stream. One runs at a time. */
void collectives_prepare(struct gpu_collectives *collectives, struct call *call, struct task *task);
/* For a task that has started and will not end. Later work still waits for what uses the caller's buffers. */
void collectives_abandon(const struct task *task);
