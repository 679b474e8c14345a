#include "tools/common/loop/start.h"

#include "base/numbers.h"
#include "tools/common/isolate.h"
#include "tools/common/launcher/launcher.h"
#include "tools/common/output.h"

#include <stdlib.h>
#include <string.h>

static shmccl_status count_gpus(void *count)
{
    *(int *)count = shmccl_device_count();
    return SHMCCL_OK;
}

shmccl_status start_resolve(const struct usage *usage, struct start *start, struct session *session)
{
    const struct launch *launch = &session->launch;
    if (start->wants_host && start->wants_gpu)
        options_refuse(usage, "--host and --gpu exclude each other");
    TRY(launch_read(&session->launch));
    if (launch->local_size != launch->size)
        return error_set(SHMCCL_ERR_UNSUPPORTED, "this job spans nodes, and shmccl serves one machine only");
    if (launch->launcher && start->ranks > 1 && start->ranks != launch->size)
        options_refuse(usage, "--ranks is %d, but %s has started %d", start->ranks, launch->launcher,
                       launch->size);

    int gpus = 0;
    if (!start->wants_host)
        TRY(isolate("counting the GPUs", SECONDS_TO_START_CUDA, count_gpus, &gpus, sizeof gpus));
    if (start->wants_gpu && gpus == 0)
        return error_set(SHMCCL_ERR_UNSUPPORTED, "there is no GPU to use; `shmccl doctor` says why");
    start->wants_gpu = gpus > 0;
    if (launch->launcher)
        start->ranks = launch->size;
    else if (start->ranks == 0)
        start->ranks = larger(smaller(gpus, SHMCCL_MAX_GPU_RANKS), 2);
    return SHMCCL_OK;
}

/* Starts this program again as ranks, with the same arguments. */
static int start_ranks(int ranks, char **argv)
{
    int argc = 0;
    while (argv[argc])
        argc++;
    char *program = realpath("/proc/self/exe", NULL);
    char **command = calloc(argc + 2, sizeof *command);
    int status;
    if (program && command) {
        command[0] = program;
        memcpy(command + 1, argv, argc * sizeof *argv);
        struct job job = {.command = command, .size = ranks, .grace = DEFAULT_GRACE_SECONDS};
        status = launcher_prepare(&job, true);
        if (status == EXIT_SUCCESS)
            status = launcher_run(&job);
    } else {
        status = output_error("cannot find this program in /proc to start its ranks");
    }
    free(command);
    free(program);
    return status;
}

int start_work(const struct start *start, char **argv, struct session *session,
               int (*work)(struct session *session, void *data), void *data)
{
    if (!session->launch.launcher && start->ranks > 1)
        return start_ranks(start->ranks, argv);
    int status = session_open(session, start->wants_gpu) == SHMCCL_OK ? work(session, data) : -1;
    if (status < 0)
        return output_error("rank %d: %s", session->launch.rank, shmccl_last_error());
    /* A launcher may end the job when the first rank exits with a failure, so rank 0 prints before that. */
    fflush(stdout);
    shmccl_barrier(session->control);
    session_close(session);
    return status;
}
