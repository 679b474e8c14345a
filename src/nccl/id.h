/* A unique id is only text: the name of a job, and the machine on which that name means something. */
#pragma once

#include "nccl/result.h"

#define JOB_BYTES 48

/* Refuses an id that another library or another machine made. */
ncclResult_t id_read_job(const char *name, const ncclUniqueId *id, char job[JOB_BYTES]);
