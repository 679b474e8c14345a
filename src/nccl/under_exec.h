/* What the library does only for a program that `shmccl exec` has started. */
#pragma once

#include "nccl/result.h"

/*
 * Refuses a communicator that cannot fit on this node, by the launcher's variables. An id tells that only to
 * the ranks on the other nodes, and those on its own would wait for them.
 */
ncclResult_t under_exec_check_size(const char *name, int size);

/*
 * Says that shmccl is in use, at the first init of the launcher's rank 0. Without a launcher, that is a
 * process that is `rank` 0 in its first communicator.
 */
void under_exec_announce(int rank);
