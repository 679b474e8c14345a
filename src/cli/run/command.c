/* `shmccl run`: its options, and what it needs to know of the machine. */
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/output.h"
#include "cli/run/launcher.h"

#include <stdlib.h>

/* If the machine cannot be read, the ranks stay unbound. */
static void share_cpus(struct job *job)
{
    cpu_set_t allowed;
    hwloc_topology_t machine;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 || hwloc_topology_init(&machine) != 0)
        return;
    if (hwloc_topology_load(machine) == 0)
        binding_divide(machine, &allowed, NULL, job->size, job->shares);
    hwloc_topology_destroy(machine);
}

int run_command(int argc, char **argv)
{
    struct job job = {.size = 1};
    bool unbound = false;
    uint64_t grace = UINT64_C(10000000000);
    const struct command_option options[] = {
        {"ranks", "N", "How many ranks to start. Default: one for each GPU.", 'n', .number = &job.size,
         .least = 1, .most = SHMCCL_MAX_RANKS},
        {"tag", NULL, "Start each line of output with its rank, and never mix two lines.", 't',
         .flag = &job.tags_output},
        {"no-bind", NULL, "Leave the ranks free to run on all of this command's cores.", .flag = &unbound},
        {"grace", "TIME", "How long ranks have between the request to end and SIGKILL. Default: 10 s.",
         .nanoseconds = &grace},
        {0},
    };
    const struct usage usage = {
        .command = "run",
        .operands = "PROGRAM [ARGUMENT]...",
        .description =
            "Starts the ranks of a program with torchrun's variables (RANK, WORLD_SIZE, LOCAL_RANK, "
            "MASTER_PORT and the rest), each on its own cores near its GPU. Signals are passed on. "
            "When a rank fails, the others are ended and its exit status is returned.",
        .example = "shmccl run -n 2 --tag python train.py --epochs 3",
        .options = options,
    };
    job.command = options_parse(&usage, argc, argv);
    if (!job.command[0])
        options_refuse(&usage, "run needs a program to start");
    job.grace = (double)grace * 1e-9;

    for (int rank = 0; rank < job.size; rank++)
        job.shares[rank].threads = 1;
    share_cpus(&job);
    for (int rank = 0; rank < job.size; rank++)
        job.shares[rank].is_bound &= !unbound;
    if (job_export_variables(&job) != SHMCCL_OK)
        return output_error("%s", shmccl_last_error());
    return launcher_front(&job);
}
