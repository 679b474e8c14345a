#include "base/launch.h"
#include "base/numbers.h"

#include <criterion/criterion.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define TORCHRUN "WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 TORCHELASTIC_RUN_ID=none MASTER_PORT=29500 "
#define SRUN "SLURM_JOB_ID=77 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_TASKS_PER_NODE=2 SLURM_NODEID=0 "
#define OPEN_MPI "OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_SIZE=2 "
#define BATCH_SCRIPT "SLURM_JOB_ID=77 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NTASKS=8 SLURM_TASKS_PER_NODE=8 "

TestSuite(launch, .timeout = 30);

/* Replaces the environment by a list of NAME=VALUE, with blanks between. */
static void set_variables(const char *list)
{
    clearenv();
    char *copy = strdup(list);
    char *rest = copy;
    for (char *name; (name = strtok_r(rest, " ", &rest));) {
        char *value = strchr(name, '=');
        *value++ = '\0';
        setenv(name, value, 1);
    }
    free(copy);
}

static struct launch read_with(const char *variables)
{
    set_variables(variables);
    struct launch launch;
    cr_assert_eq(launch_read(&launch), SHMCCL_OK, "%s: %s", variables, shmccl_last_error());
    return launch;
}

/* The same, in a process that has another parent. */
static struct launch read_elsewhere(const char *variables)
{
    struct launch *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    set_variables(variables);
    pid_t child = fork();
    if (child == 0)
        _exit(launch_read(shared));
    int status;
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_assert_eq(status, 0);
    struct launch launch = *shared;
    munmap(shared, sizeof *shared);
    return launch;
}

static bool same_job(struct launch one, struct launch other)
{
    return strcmp(one.job, other.job) == 0;
}

Test(launch, rank_and_size_come_from_one_family)
{
    static const struct {
        const char *variables;
        const char *launcher;
        int rank, size, local_rank, local_size;
    } cases[] = {
        {TORCHRUN "RANK=1 LOCAL_RANK=1", "torchrun", 1, 2, 1, 2},
        {"RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 LOCAL_WORLD_SIZE=4", "torchrun", 5, 8, 1, 4},
        {"RANK=2 WORLD_SIZE=3", "torchrun", 2, 3, 2, 3},
        {SRUN "SLURM_STEP_ID=0 SLURM_PROCID=1 SLURM_LOCALID=1 SLURM_NTASKS=8", "srun", 1, 2, 1, 2},
        {SRUN "SLURM_STEP_ID=0 SLURM_PROCID=1 PMI_RANK=1 PMI_SIZE=2", "srun", 1, 2, 1, 2},
        {"SLURM_JOB_ID=7 SLURM_STEP_ID=1 SLURM_PROCID=3 SLURM_NTASKS=4", "srun", 3, 4, 3, 4},
        {"SLURM_JOB_ID=7 SLURM_STEP_ID=1 SLURM_PROCID=9 SLURM_STEP_NUM_TASKS=11 SLURM_LOCALID=1 "
         "SLURM_STEP_TASKS_PER_NODE=4(x2),3 SLURM_NODEID=2",
         "srun", 9, 11, 1, 3},
        {SRUN "SLURM_STEP_ID=0 SLURM_PROCID=1 WORLD_SIZE=2 MASTER_PORT=1234", "srun", 1, 2, 1, 2},
        {SRUN "SLURM_STEP_ID=0 SLURM_PROCID=0 " TORCHRUN "RANK=1", "torchrun", 1, 2, 1, 2},
        {SRUN "SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 RANK=2 WORLD_SIZE=3", "torchrun", 2, 3,
         2, 3},
        {BATCH_SCRIPT "RANK=2 WORLD_SIZE=3", "torchrun", 2, 3, 2, 3},
        {OPEN_MPI "OMPI_COMM_WORLD_RANK=1 WORLD_SIZE=8", "Open MPI", 1, 2, 1, 2},
        {OPEN_MPI "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_LOCAL_RANK=1", "Open MPI", 1, 2, 1, 2},
        {"PMI_RANK=2 PMI_SIZE=4 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=2", "MPICH", 2, 4, 0, 2},
        {BATCH_SCRIPT TORCHRUN "RANK=1", "torchrun", 1, 2, 1, 2},
        {BATCH_SCRIPT "SLURM_STEP_ID=0 " TORCHRUN "RANK=1", "torchrun", 1, 2, 1, 2},
        {BATCH_SCRIPT "SLURM_STEP_ID=0 " OPEN_MPI "OMPI_COMM_WORLD_RANK=1", "Open MPI", 1, 2, 1, 2},
        {BATCH_SCRIPT "SLURM_STEP_ID=0 PMI_RANK=1 PMI_SIZE=3 MPI_LOCALRANKID=1", "MPICH", 1, 3, 1, 3},
    };
    for (size_t index = 0; index < LENGTH_OF(cases); index++) {
        struct launch launch = read_with(cases[index].variables);
        cr_expect_str_eq(launch.launcher, cases[index].launcher, "%s", cases[index].variables);
        cr_expect(launch.rank == cases[index].rank && launch.size == cases[index].size &&
                      launch.local_rank == cases[index].local_rank &&
                      launch.local_size == cases[index].local_size,
                  "%s", cases[index].variables);
    }
}

Test(launch, without_a_launcher_a_process_is_a_world_of_one)
{
    const char *cases[] = {"", "RANK= WORLD_SIZE=", BATCH_SCRIPT, (BATCH_SCRIPT "SLURM_STEP_ID=4294967290"),
                           "SHMCCL_JOB=mine"};
    for (size_t index = 0; index < LENGTH_OF(cases); index++) {
        struct launch launch = read_with(cases[index]);
        cr_expect_null(launch.launcher, "%s", cases[index]);
        cr_expect(launch.rank == 0 && launch.size == 1 && launch.local_rank == 0 && launch.local_size == 1);
        cr_expect_not(same_job(launch, read_elsewhere(cases[index])));
    }
}

Test(launch, bad_variables_are_named)
{
    static const struct {
        const char *variables, *message;
    } cases[] = {
        {"RANK=1", "WORLD_SIZE is not set, although other variables of torchrun are (RANK=1)"},
        {"LOCAL_RANK=0 WORLD_SIZE=2", "RANK is not set"},
        {"RANK=one WORLD_SIZE=2", "RANK is \"one\", but it takes a whole number of 0 or more"},
        {"RANK=-1 WORLD_SIZE=2", "RANK is \"-1\""},
        {"RANK=1.5 WORLD_SIZE=2", "RANK is \"1.5\""},
        {"RANK=0 WORLD_SIZE=0", "WORLD_SIZE is \"0\", but it takes a whole number of 1 or more"},
        {"RANK=0 WORLD_SIZE=4294967298", "WORLD_SIZE is \"4294967298\""},
        {"RANK=2 WORLD_SIZE=2", "RANK is 2, but it must be below WORLD_SIZE, which is 2"},
        {"RANK=0 WORLD_SIZE=2 LOCAL_RANK=2", "LOCAL_RANK is 2, but it must be below WORLD_SIZE"},
        {"RANK=0 WORLD_SIZE=4 LOCAL_RANK=2 LOCAL_WORLD_SIZE=2", "must be below LOCAL_WORLD_SIZE"},
        {"RANK=0 WORLD_SIZE=2 LOCAL_WORLD_SIZE=3",
         "LOCAL_WORLD_SIZE is 3, but it cannot be above WORLD_SIZE"},
        {"RANK=0 WORLD_SIZE=4 LOCAL_WORLD_SIZE=2", "LOCAL_RANK is not set"},
        {BATCH_SCRIPT "RANK=1", "WORLD_SIZE is not set"},
        {"OMPI_COMM_WORLD_RANK=0", "OMPI_COMM_WORLD_SIZE is not set"},
        {SRUN "SLURM_STEP_ID=0 SLURM_PROCID=0 RANK=0 WORLD_SIZE=1",
         "WORLD_SIZE is 1, but SLURM_STEP_NUM_TASKS, from srun, is 2"},
        {BATCH_SCRIPT "SLURM_STEP_ID=0 RANK=0 WORLD_SIZE=1",
         "WORLD_SIZE is 1, but SLURM_NTASKS, from srun, is 8"},
        {SRUN "SLURM_STEP_ID=0 SLURM_PROCID=1 RANK=0 WORLD_SIZE=2",
         "RANK is 0, but SLURM_PROCID, from srun, is 1"},
        {OPEN_MPI "OMPI_COMM_WORLD_RANK=1 RANK=0 WORLD_SIZE=2", "RANK is 0, but OMPI_COMM_WORLD_RANK"},
        {"PMI_SIZE=2", "PMI_RANK is not set"},
        {SRUN "SLURM_PROCID=1", "SLURM_STEP_ID is not set"},
        {SRUN "SLURM_STEP_ID=0 SLURM_PROCID=1 SLURM_NODEID=1", "SLURM_STEP_TASKS_PER_NODE is \"2\""},
        {SRUN "SLURM_STEP_ID=0 SLURM_PROCID=1 SLURM_STEP_TASKS_PER_NODE=2(x", "is \"2(x\""},
    };
    for (size_t index = 0; index < LENGTH_OF(cases); index++) {
        set_variables(cases[index].variables);
        struct launch launch;
        cr_expect_eq(launch_read(&launch), SHMCCL_ERR_ARGUMENT, "%s", cases[index].variables);
        cr_expect(strstr(shmccl_last_error(), cases[index].message), "%s", shmccl_last_error());
    }
}

Test(launch, two_torchruns_with_the_default_run_id_and_port_stay_apart)
{
    cr_assert(same_job(read_with(TORCHRUN "RANK=0"), read_with(TORCHRUN "RANK=1")));
    cr_assert_not(same_job(read_with(TORCHRUN "RANK=0"), read_elsewhere(TORCHRUN "RANK=1")));
}

Test(launch, a_restart_is_a_new_job)
{
    cr_assert_not(same_job(read_with(TORCHRUN "RANK=0 TORCHELASTIC_RESTART_COUNT=0"),
                           read_with(TORCHRUN "RANK=0 TORCHELASTIC_RESTART_COUNT=1")));
}

Test(launch, two_steps_of_one_slurm_job_stay_apart)
{
    struct launch first = read_with(SRUN "SLURM_STEP_ID=0 SLURM_PROCID=0");
    cr_assert(same_job(first, read_elsewhere(SRUN "SLURM_STEP_ID=0 SLURM_PROCID=1")));
    cr_assert_not(same_job(first, read_with(SRUN "SLURM_STEP_ID=1 SLURM_PROCID=1")));
}

Test(launch, variables_copied_from_srun_keep_its_steps_apart)
{
    struct launch first = read_with(SRUN "SLURM_STEP_ID=0 SLURM_PROCID=0 RANK=0 WORLD_SIZE=2");
    cr_assert(same_job(first, read_elsewhere(SRUN "SLURM_STEP_ID=0 SLURM_PROCID=1 RANK=1 WORLD_SIZE=2")));
    cr_assert_not(same_job(first, read_with(SRUN "SLURM_STEP_ID=1 SLURM_PROCID=1 RANK=1 WORLD_SIZE=2")));
}

Test(launch, open_mpi_5_jobs_are_told_apart_by_their_namespace)
{
    struct launch first = read_with(OPEN_MPI "OMPI_COMM_WORLD_RANK=0 PMIX_NAMESPACE=prterun-box-41@1");
    cr_assert(
        same_job(first, read_elsewhere(OPEN_MPI "OMPI_COMM_WORLD_RANK=1 PMIX_NAMESPACE=prterun-box-41@1")));
    cr_assert_not(
        same_job(first, read_with(OPEN_MPI "OMPI_COMM_WORLD_RANK=1 PMIX_NAMESPACE=prterun-box-42@1")));
}

Test(launch, ranks_started_by_hand_meet_by_their_port_or_else_their_parent)
{
    struct launch first = read_with("RANK=0 WORLD_SIZE=2 MASTER_PORT=1234");
    cr_assert(same_job(first, read_elsewhere("RANK=1 WORLD_SIZE=2 MASTER_PORT=1234")));
    cr_assert_not(same_job(first, read_with("RANK=1 WORLD_SIZE=2 MASTER_PORT=1235")));
    cr_assert(same_job(read_with("RANK=0 WORLD_SIZE=2"), read_with("RANK=1 WORLD_SIZE=2")));
    cr_assert_not(same_job(read_with("RANK=0 WORLD_SIZE=2"), read_elsewhere("RANK=1 WORLD_SIZE=2")));
}

/* This stands in for the C library's in this program. gVisor gives a namespace a new inode at each call. */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int stat(const char *path, struct stat *facts)
{
    static ino_t looks;
    int result = fstatat(AT_FDCWD, path, facts, 0);
    if (result == 0 && strstr(path, "/ns/"))
        facts->st_ino += ++looks;
    return result;
}

Test(launch, ranks_get_one_job_name_though_a_namespace_has_no_lasting_inode)
{
    struct launch first = read_with(TORCHRUN "RANK=0");
    cr_assert(same_job(first, read_with(TORCHRUN "RANK=1")));
}

Test(launch, the_user_can_name_the_job)
{
    struct launch launch = read_with(TORCHRUN "RANK=0 SHMCCL_JOB=mine");
    cr_assert_str_eq(launch.job, "mine");

    char endless[300] = {0};
    setenv("SHMCCL_JOB", memset(endless, 'x', sizeof endless - 1), 1);
    cr_assert_eq(launch_read(&launch), SHMCCL_ERR_ARGUMENT);
    cr_assert_str_eq(shmccl_last_error(), "SHMCCL_JOB has 299 characters, but it takes at most 255");
}

Test(launch, the_name_from_an_outer_shmccl_run_is_not_inherited)
{
    struct launch own =
        read_with("RANK=0 WORLD_SIZE=2 SHMCCL_JOB=shmccl-run-1 TORCHELASTIC_RUN_ID=shmccl-run-1");
    cr_assert_str_eq(own.launcher, "shmccl run");
    cr_assert_str_eq(own.job, "shmccl-run-1");
    cr_assert_not(same_job(own, read_with(TORCHRUN "RANK=0 SHMCCL_JOB=shmccl-run-1")));
}
