/* Runs a small job of forked ranks, each with shmccl open as its library. */
#pragma once

#include "tools/common/loop/session.h"

struct spawn {
    int size;
    bool uses_gpu;
    const shmccl_config *config;
    shmccl_status (*work)(struct session *session, void *data);
    void *data; /* only what rank 0 writes here is kept */
};

/*
 * The caller is rank 0. It must not have used CUDA, and should be a probe of isolate(), since a failure frees
 * nothing. The error is that of the rank that failed first.
 */
shmccl_status spawn_run(const struct spawn *spawn);
