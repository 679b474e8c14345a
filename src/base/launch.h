/* What the launcher's variables say about this process. */
#pragma once

#include <shmccl/shmccl.h>

/* `shmccl run` starts its names with this, and gives the same name as TORCHELASTIC_RUN_ID. */
#define LAUNCH_RUN_PREFIX "shmccl-run-"

/* `shmccl exec` sets this variable to its own folder in /proc. */
#define LAUNCH_EXEC_VARIABLE "_SHMCCL_EXEC"

struct launch {
    const char *launcher; /* its name for messages; NULL if there is none, and this is a world of one */
    int rank;
    int size;
    int local_rank;
    int local_size;   /* below `size` if the job spans nodes */
    char job[256];    /* the same on all ranks of this job, and unlike that of any other running job */
    const char *hint; /* why the variables may promise ranks that never come; NULL if nothing suggests that */
};

/* Fails with SHMCCL_ERR_ARGUMENT, naming the variables that are missing, malformed or contradictory. */
shmccl_status launch_read(struct launch *launch);

/* Passes on the status of an init with these variables. After a timeout it adds the hint to the last error.
 */
shmccl_status launch_explain(const struct launch *launch, shmccl_status status);
