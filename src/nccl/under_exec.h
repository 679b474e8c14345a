/* What the library does only for a program that `shmccl exec` has started. */
#pragma once

#include "nccl/result.h"

/*
 * Refuses a communicator that cannot fit on this node, by the launcher's variables. An id tells that only to
 * the ranks on the other nodes, and those on its own would wait for them.
 */
ncclResult_t under_exec_check_size(const char *name, int size);

/* For each init, as `rank`. The job's first says that shmccl is in use. */
void under_exec_announce(int rank);
