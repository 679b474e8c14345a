/*
 * Holds each rank's liveness mutex, on threads that do nothing else and so live as long as the process needs
 * them to. The kernel marks at most 2,048 robust mutexes of a thread that dies, so each holds 1,024 at most.
 */
#pragma once

#include "monitor/control_block.h"

struct liveness_holder;

/* The rank's presence becomes PRESENCE_HERE. */
shmccl_status liveness_acquire(struct rank_state *rank_state, struct liveness_holder **holder);
/* Its presence becomes PRESENCE_LEFT. */
void liveness_release(struct rank_state *rank_state, struct liveness_holder *holder);
