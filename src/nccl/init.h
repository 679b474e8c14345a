/* Makes communicators from an id, or for all ranks at once. */
#pragma once

#include "nccl/setup.h"

ncclResult_t init_rank(const char *name, ncclComm_t *comm, int size, const ncclUniqueId *id, int rank,
                       const ncclConfig_t *config);
