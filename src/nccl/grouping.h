/* The calling thread's NCCL group: a shmccl group, and references to the communicators used in it. */
#pragma once

#include "nccl/handle.h"

bool grouping_is_open(void);

/* An open group takes a reference to `comm`, and waits at its end for the set-up of a blocking one. */
ncclResult_t grouping_include(const char *name, ncclComm_t comm);

/* Returns `result`. If it is a failure, an open group will run nothing and return it too. */
ncclResult_t grouping_note(ncclResult_t result);
