/* The calling thread's NCCL group: one of shmccl's, and the communicators that it waits for or needs. */
#pragma once

#include "nccl/handle.h"

bool grouping_is_open(void);

/* Makes an open group hold `comm`, and wait at its end for the set-up of a blocking one. */
ncclResult_t grouping_include(const char *name, ncclComm_t comm);

/* Returns `result`. If it is a failure, an open group will run nothing and return it too. */
ncclResult_t grouping_note(ncclResult_t result);
