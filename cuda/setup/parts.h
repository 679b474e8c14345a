/* An attached device. Only the files that open it and that implement cuda/gpu.h see all of its parts. */
#pragma once

#include "cuda/runtime/hold.h"
#include "cuda/sendrecv/executor.h"
#include "cuda/setup/p2p.h"
#include "cuda/setup/probe.h"
#include "monitor/profiler.h"

struct gpu {
    struct gpu_context context;
    struct gpu_topology topology;
    struct p2p p2p;
    struct prober prober;
    struct hold hold;
    struct gpu_collectives collectives;
    struct gpu_sendrecv sendrecv;
    struct watch watch;
    struct watcher watcher;
    struct profiled profiled;
    struct replay_total collected[LANE_ROWS]; /* the replays that are in the profile */
    bool is_thread_rank;                      /* it has a peer in this process */
    int reads_pageable_memory;
};

/* Collective. Opens and proves every route that it can, and fills in the fabric (routes.c). */
shmccl_status routes_open(struct gpu *gpu);
