#include "nccl/under_exec.h"

#include "base/launch.h"
#include "nccl/id.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

/* Variables that are incomplete are the program's own affair, and count as no launcher. */
static bool read_launcher(struct launch *launch)
{
    return launch_read(launch) == SHMCCL_OK && launch->launcher;
}

ncclResult_t under_exec_check_size(const char *name, int size)
{
    struct launch launch;
    if (!getenv(LAUNCH_EXEC_VARIABLE) || !read_launcher(&launch) || launch.local_size == launch.size ||
        size <= launch.local_size)
        return ncclSuccess;
    return result_fail(name, ncclInvalidUsage,
                       "the group has %d ranks, but %s has started only %d on this machine; " ONE_NODE_ONLY,
                       size, launch.launcher, launch.local_size);
}

void under_exec_announce(int rank)
{
    static atomic_flag has_had_init = ATOMIC_FLAG_INIT;
    struct launch launch;
    if (atomic_flag_test_and_set(&has_had_init) || !getenv(LAUNCH_EXEC_VARIABLE) || result_is_log_off())
        return;
    if ((read_launcher(&launch) && launch.size > 1 ? launch.rank : rank) == 0)
        fprintf(stderr, "shmccl: version %s is running in place of NCCL\n", imported.shmccl_version());
}
