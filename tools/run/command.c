/* `shmccl run`: its options. The work is done in common/launcher. */
#include "tools/commands.h"
#include "tools/common/as_nccl.h"
#include "tools/common/launcher/launcher.h"
#include "tools/common/options.h"
#include "tools/common/output.h"

#include <stdlib.h>

int run_command(int argc, char **argv)
{
    struct job job = {0};
    bool unbound = false;
    bool as_nccl = false;
    uint64_t grace = DEFAULT_GRACE_SECONDS * UINT64_C(1000000000);
    const struct command_option options[] = {
        {"ranks", "N", "How many ranks to start. Default: one for each GPU.", 'n', .number = &job.size,
         .least = 1, .most = SHMCCL_MAX_RANKS},
        {"tag", NULL, "Start each line of output with its rank, and never mix two lines.", 't',
         .flag = &job.tags_output},
        {"no-bind", NULL, "Leave the ranks free to run on all of this command's cores.", .flag = &unbound},
        {"as-nccl", NULL,
         "Give a program that was built for NCCL shmccl's libnccl.so.2 instead. One that drives all GPUs "
         "itself needs -n 1.",
         .flag = &as_nccl},
        {"grace", "TIME", "How long ranks have between the request to end and SIGKILL. Default: 10 s.",
         .nanoseconds = &grace},
        {0},
    };
    const struct usage usage = {
        .command = "run",
        .operands = "PROGRAM [ARGUMENT]...",
        .description =
            "Starts the ranks of a program with torchrun's variables (RANK, WORLD_SIZE, LOCAL_RANK, "
            "MASTER_PORT and the rest), each on an equal share of the cores, near its GPU. Signals are "
            "passed on. "
            "When a rank fails, the others are ended and its exit status is returned.",
        .example = "shmccl run -n 2 --tag python train.py --epochs 3",
        .options = options,
    };
    job.command = options_parse(&usage, argc, argv);
    if (!job.command[0])
        options_refuse(&usage, "run needs a program to start");
    job.grace = (double)grace * 1e-9;

    int status = launcher_prepare(&job, !unbound);
    if (status != EXIT_SUCCESS)
        return status;
    char library[PATH_MAX];
    if (as_nccl && (as_nccl_find(library) != SHMCCL_OK || as_nccl_export(library) != SHMCCL_OK))
        return output_error("--as-nccl: %s", shmccl_last_error());
    return launcher_run(&job);
}
