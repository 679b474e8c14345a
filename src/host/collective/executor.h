/* Runs collectives on host buffers, on the calling thread. */
#pragma once

#include "host/collective/state.h"

/* Collective. `host` is zeroed, and must be closed after a failure too. `ring` may be NULL for rank order. */
shmccl_status host_open(struct team *team, enum lane_kind kind, const uint8_t *ring, struct host *host);
void host_close(struct host *host);
/* Collective, between calls. Numbers the next call 1 again. */
shmccl_status host_forget_calls(struct host *host);

/* The task that runs `call`. One runs at a time. */
void host_prepare(struct host *host, struct call *call, struct task *task);

/* Runs an LL call. It makes a task only if a peer is late. */
shmccl_status host_run_ll(struct host *host, struct call *call);

/*
 * For a caller that makes the moves itself with moves_try, since the CPU cannot address its buffers.
 * Publishes the header and begins host->walk. Once the moves are made, the task's own `advance` ends the
 * call.
 */
void host_begin(struct task *task);
