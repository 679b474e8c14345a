/* Prints what the launcher's variables say: JOB RANK/SIZE LAUNCHER. */
#include "base/launch.h"

#include <stdio.h>

int main(void)
{
    struct launch launch;
    if (launch_read(&launch) != SHMCCL_OK) {
        fprintf(stderr, "%s\n", shmccl_last_error());
        return 1;
    }
    printf("%s %d/%d %s\n", launch.job, launch.rank, launch.size,
           launch.launcher ? launch.launcher : "alone");
    return 0;
}
