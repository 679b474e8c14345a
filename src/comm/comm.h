/* The communicator, for the files that implement the public calls. */
#pragma once

#include "base/self.h"
#include "comm/scaled.h"
#include "cuda/gpu.h"
#include "host/collective/executor.h"
#include "host/sendrecv/sendrecv.h"
#include "monitor/profiler.h"

struct shmccl_comm {
    struct team team;
    struct host host;
    struct host_sendrecv sendrecv;
    struct gpu *gpu;          /* NULL until a device is attached */
    struct profiled profiled; /* its calls on host buffers */
    struct scaled_sums scaled_sums;
    LIST_HEAD(, shmccl_comm) timeout_followers; /* see inner.h. These three are under self_lock */
    LIST_ENTRY(shmccl_comm) follower_link;
    bool is_follower;
    size_t shortcut_below; /* host calls with less input go straight to LL; 0 if they are observed */
    /* For each collective and route, the algorithms that the log has announced. */
    uint64_t announced[COLLECTIVE_COUNT][ROUTE_COUNT];
};

shmccl_status comm_allocate(shmccl_comm **comm);
/* Takes the status of joining the team. Opens the lanes and sets `comm`, or else destroys `made`. */
shmccl_status comm_finish_setup(shmccl_comm *made, const shmccl_comm *parent, shmccl_status status,
                                shmccl_comm **comm);

shmccl_status comm_refuse(const shmccl_comm *comm, const char *name) __attribute__((cold));

/* Whether the call `name` may use this communicator: it exists, is this process's, and has not failed. */
static inline shmccl_status comm_check(const shmccl_comm *comm, const char *name)
{
    if (comm && comm->team.process == self_token_now && !team_has_failed(&comm->team))
        return SHMCCL_OK;
    shmccl_status status = comm_refuse(comm, name);
    if (status == SHMCCL_OK)
        __builtin_unreachable();
    return status;
}

/* For a call with a stream: a device must be attached. */
shmccl_status comm_check_attached(const shmccl_comm *comm, const char *name);

/* For a stream call that was refused. If the communicator has failed, see gpu_hold_stream. Takes NULL. */
void comm_hold_stream(shmccl_comm *comm, shmccl_stream stream) __attribute__((cold));
