/* Scheduled calls on the host: makes the moves of a walk, and signals them. */
#ifndef SHMCCL_HOST_MOVES_H
#define SHMCCL_HOST_MOVES_H

#include "host/executor.h"

void moves_begin(struct host *host, struct call *call);

/* Makes all moves that need no waiting. Afterwards host->is_walking says whether any are left. */
enum task_state moves_advance(struct task *task);

#endif
