/* Any environment. Each line of the input is a character that picks a variable, and then its value. */
#include "base/launch.h"
#include "analysis/fuzz/fuzz.h"
#include "base/numbers.h"

#include <unistd.h>

#define MOST_LINES 32

static const char *const variables[] = {
    "RANK",
    "WORLD_SIZE",
    "LOCAL_RANK",
    "LOCAL_WORLD_SIZE",
    "MASTER_PORT",
    "TORCHELASTIC_RUN_ID",
    "TORCHELASTIC_RESTART_COUNT",
    "TORCHELASTIC_ERROR_FILE",
    "SHMCCL_JOB",
    "OMPI_COMM_WORLD_RANK",
    "OMPI_COMM_WORLD_SIZE",
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "PMIX_NAMESPACE",
    "PMI_RANK",
    "PMI_SIZE",
    "MPI_LOCALRANKID",
    "MPI_LOCALNRANKS",
    "PMI_FD",
    "SLURM_PROCID",
    "SLURM_LOCALID",
    "SLURM_NODEID",
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
    "SLURM_NTASKS",
    "SLURM_STEP_NUM_TASKS",
    "SLURM_TASKS_PER_NODE",
    "SLURM_STEP_TASKS_PER_NODE",
};

static void check_launch(void)
{
    struct launch launch;
    shmccl_status status = launch_read(&launch);
    if (status != SHMCCL_OK) {
        bool names_a_variable = false;
        for (size_t index = 0; index < LENGTH_OF(variables); index++)
            names_a_variable |= strstr(shmccl_last_error(), variables[index]) != NULL;
        REQUIRE(status == SHMCCL_ERR_ARGUMENT && names_a_variable);
        return;
    }
    REQUIRE(launch.rank >= 0 && launch.rank < launch.size);
    REQUIRE(launch.local_rank >= 0 && launch.local_rank < launch.local_size);
    REQUIRE(launch.local_size <= launch.size && (launch.launcher || launch.size == 1));
    REQUIRE(*launch.job && strnlen(launch.job, sizeof launch.job) < sizeof launch.job);
}

/* setenv would keep every value for good. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = text_of(data, size);
    char *entries[MOST_LINES + 1] = {0};
    int count = 0;
    for (char *line = strtok(text, "\n"); line && count < MOST_LINES; line = strtok(NULL, "\n"))
        REQUIRE(asprintf(&entries[count++], "%s=%s", variables[(uint8_t)(*line - 'A') % LENGTH_OF(variables)],
                         line + 1) > 0);
    char **original = environ;
    environ = entries;
    check_launch();
    environ = original;
    while (count > 0)
        free(entries[--count]);
    free(text);
    return 0;
}
