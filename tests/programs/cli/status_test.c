/* The command line of `shmccl status`. What it shows of a job is tested beside the collectives. */
#include "support/shell.h"
#include "tools/common/options.h"

#include <criterion/criterion.h>
#include <stdlib.h>

Test(status, a_process_without_jobs_has_an_empty_list)
{
    shell_expect("shmccl status --json $$", EXIT_SUCCESS, "[]\n");
}

Test(status, a_bad_or_missing_process_is_refused)
{
    shell_expect_error("shmccl status train", EXIT_USAGE, "PID is \"train\"");
    shell_expect_error("shmccl status 0", EXIT_USAGE, "PID is \"0\"");
    shell_expect_error("shmccl status $$ --json", EXIT_USAGE, "options come first");
    shell_expect_error("shmccl status 2000000000", EXIT_FAILURE, "there is no process 2000000000");
}
