/* A unique id is only text: the name of a job, and the machine on which that name means something. */
#pragma once

#include "nccl/result.h"

#define JOB_BYTES 48

#define ONE_NODE_ONLY                                                                                \
    "shmccl stands in for NCCL on one node only. For PyTorch on several nodes, use shmccl's plugin " \
    "instead: TORCH_SHMCCL_REDIRECT=nccl, without `shmccl exec`"

ncclResult_t id_draw(const char *name, void *random, size_t bytes);
void id_write_job(const char job[JOB_BYTES], ncclUniqueId *id);
/* Refuses an id that another library or another machine made. */
ncclResult_t id_read_job(const char *name, const ncclUniqueId *id, char job[JOB_BYTES]);
