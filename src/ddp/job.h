/* The ranks of a training job, and how they come to one verdict. */
#ifndef SHMCCL_DDP_JOB_H
#define SHMCCL_DDP_JOB_H

#include "base/error.h"

#include <shmccl/ddp.h>

#define PRIMARY 0

struct shmccl_ddp {
    shmccl_comm *comm;
    bool owns_comm;
    int device; /* -1 on the CPU */
};

/* Leaves a public call with an error that names the argument. */
#define REFUSE_NULL(argument)                                                             \
    do {                                                                                  \
        if (!(argument))                                                                  \
            return error_set(SHMCCL_ERR_ARGUMENT, "%s: %s is NULL", __func__, #argument); \
    } while (0)

/*
 * Collective. Each rank gives the status of something that it did alone. If any failed, all return the status
 * and message of the lowest such rank, and the communicator stays usable.
 */
shmccl_status job_agree(shmccl_comm *comm, shmccl_status own);

#endif
