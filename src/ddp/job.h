/* The ranks of a training job, and how they agree on a status. */
#pragma once

#include "base/error.h"
#include "comm/group.h"

#include <shmccl/ddp.h>

#include <sys/queue.h>

#define PRIMARY 0

/* A model's own communicator, on the list that shmccl_ddp_abort walks. */
struct model_comm {
    shmccl_comm *comm;
    LIST_ENTRY(model_comm) link;
};

struct shmccl_ddp {
    shmccl_comm *comm;
    bool owns_comm;
    int device; /* -1 on the CPU */
    LIST_HEAD(, model_comm) model_comms;
};

/* Leaves a public call with an error that names the argument. */
#define REFUSE_NULL(argument)                                                             \
    do {                                                                                  \
        if (!(argument))                                                                  \
            return error_set(SHMCCL_ERR_ARGUMENT, "%s: %s is NULL", __func__, #argument); \
    } while (0)

/*
 * Collective. Each rank gives the status of something that it did alone. If any failed, all return the status
 * and message of the lowest such rank, and the communicator stays usable. No group may be open.
 */
shmccl_status job_agree(shmccl_comm *comm, shmccl_status own);

/* The caller owns `model_comm`. Removing one that was never added does nothing. */
shmccl_status job_add_model_comm(shmccl_ddp *ddp, struct model_comm *model_comm, shmccl_comm *comm);
void job_remove_model_comm(struct model_comm *model_comm);
