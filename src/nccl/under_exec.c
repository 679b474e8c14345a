#include "nccl/under_exec.h"

#include "base/launch.h"
#include "nccl/id.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

/* Variables that are incomplete are the program's own affair, and count as no launcher. */
ncclResult_t under_exec_check_size(const char *name, int size)
{
    struct launch launch;
    if (!getenv(LAUNCH_EXEC_VARIABLE) || launch_read(&launch) != SHMCCL_OK ||
        launch.local_size == launch.size || size <= launch.local_size)
        return ncclSuccess;
    return result_fail(name, ncclInvalidUsage,
                       "the group has %d ranks, but %s has started only %d on this machine; " ONE_NODE_ONLY,
                       size, launch.launcher, launch.local_size);
}

/*
 * The first process locks the command's folder in /proc, and keeps it locked. That leaves nothing behind.
 * Where the command has ended or is out of sight, rank 0 counts as the first.
 */
static bool is_first_of_job(const char *folder, int rank)
{
    int file = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (file >= 0 && flock(file, LOCK_EX | LOCK_NB) == 0)
        return true;
    bool is_taken = errno == EWOULDBLOCK;
    if (file >= 0)
        close(file);
    return !is_taken && rank == 0;
}

void under_exec_announce(int rank)
{
    static atomic_flag has_had_init = ATOMIC_FLAG_INIT;
    const char *folder = getenv(LAUNCH_EXEC_VARIABLE);
    if (!atomic_flag_test_and_set(&has_had_init) && folder && !result_is_log_off() &&
        is_first_of_job(folder, rank))
        fprintf(stderr, "shmccl: version %s is running in place of NCCL\n", imported.shmccl_version());
}
