/* Ranks under the real launchers, behind wrappers and inside one another. */
#include "support/shell.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define SHMCCL_RUN "shmccl run -n 2 "
#define OPEN_MPI "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none -n 2 "
#define MPICH "mpirun.mpich -n 2 "
/* Each rank has its own chain of shells between it and the launcher. */
#define WRAPPED "sh -c 'timeout 60 sh -c \"print_launch; true\"; true'"

TestSuite(launchers, .timeout = 120);

static void need(const char *program)
{
    if (access(program, X_OK) != 0)
        cr_skip_test("%s is not installed", program);
}

/* Expects that the ranks which the command starts form `jobs` jobs of two, under this launcher. */
static void expect_jobs(const char *command, int jobs, const char *launcher)
{
    char pipeline[1024];
    snprintf(pipeline, sizeof pipeline,
             "{ %s; } </dev/null | sort | awk '{ job = $1; $1 = \"\"; ranks[job] = ranks[job] $0 } "
             "END { for (job in ranks) print ranks[job] }' | uniq -c | tr -s ' '",
             command);
    char expected[128];
    snprintf(expected, sizeof expected, " %d 0/2 %s 1/2 %s\n", jobs, launcher, launcher);
    shell_expect(pipeline, 0, expected);
}

Test(launchers, identical_jobs_of_shmccl_run_stay_apart)
{
    expect_jobs("export SHMCCL_JOB=inherited; " SHMCCL_RUN WRAPPED " & " SHMCCL_RUN WRAPPED, 2, "shmccl run");
    expect_jobs(SHMCCL_RUN SHMCCL_RUN WRAPPED, 2, "shmccl run");
}

Test(launchers, identical_jobs_of_open_mpi_stay_apart)
{
    need("/usr/bin/mpirun.openmpi");
    expect_jobs(OPEN_MPI WRAPPED "; " OPEN_MPI WRAPPED, 2, "Open MPI");
}

Test(launchers, identical_jobs_of_mpich_stay_apart)
{
    need("/usr/bin/mpirun.mpich");
    expect_jobs(MPICH WRAPPED " & " MPICH WRAPPED, 2, "MPICH");
}

Test(launchers, identical_jobs_with_the_defaults_of_torchrun_stay_apart)
{
    const char *command = "torchrun() { for rank in 0 1; do RANK=$rank WORLD_SIZE=2 MASTER_PORT=29500 "
                          "TORCHELASTIC_RUN_ID=none \"$@\"; done; true; }; "
                          "torchrun " WRAPPED " & torchrun " WRAPPED " & wait";
    expect_jobs(command, 2, "torchrun");
}

Test(launchers, the_innermost_launcher_counts)
{
    need("/usr/bin/mpirun.mpich");
    need("/usr/bin/mpirun.openmpi");
    expect_jobs(SHMCCL_RUN MPICH WRAPPED, 2, "MPICH");
    expect_jobs(MPICH SHMCCL_RUN WRAPPED, 2, "shmccl run");
    expect_jobs(MPICH MPICH WRAPPED, 2, "MPICH");
    expect_jobs("RANK=0 WORLD_SIZE=1 " OPEN_MPI WRAPPED, 1, "Open MPI");
}

Test(launchers, a_wrapper_may_copy_the_rank_into_the_variables_of_torchrun)
{
    need("/usr/bin/mpirun.mpich");
    expect_jobs("for job in 1 2; do " MPICH
                "sh -c 'RANK=$PMI_RANK WORLD_SIZE=$PMI_SIZE print_launch; true'; done",
                2, "torchrun");
}

/* Rank 1 of each job comes late, so that both jobs are at the rendezvous at once. */
static void expect_own_sums(const char *launcher)
{
    char command[1024];
    snprintf(command, sizeof command,
             "job() { export TMPDIR=$(mktemp -d); %s sh -c '[ $RANK$PMI_RANK$OMPI_COMM_WORLD_RANK = 0 ] || "
             "sleep 0.3; print_sum $0; true' $1 </dev/null; rm -r $TMPDIR; }; { job 1 & job 100; } | sort -n",
             launcher);
    shell_expect(command, 0, "3\n3\n300\n300\n");
}

Test(launchers, two_jobs_of_shmccl_run_get_their_own_sums)
{
    expect_own_sums(SHMCCL_RUN);
}

Test(launchers, two_jobs_of_open_mpi_get_their_own_sums)
{
    need("/usr/bin/mpirun.openmpi");
    expect_own_sums(OPEN_MPI);
}

Test(launchers, two_jobs_of_mpich_get_their_own_sums)
{
    need("/usr/bin/mpirun.mpich");
    expect_own_sums(MPICH);
}

Test(launchers, sums_are_right_alone_and_with_more_ranks_than_cores)
{
    shell_expect("print_sum 5", 0, "5\n");
    shell_expect("taskset -c $(awk -F '[^0-9]+' '/^Cpus_allowed_list/ { print $2 }' /proc/self/status) "
                 "shmccl run -n 8 print_sum | uniq -c | tr -s ' '",
                 0, " 8 36\n");
}

Test(launchers, a_bad_variable_fails_the_init_by_name)
{
    shell_expect_error("RANK=2 WORLD_SIZE=2 print_sum", 1, "RANK is 2, but it must be below WORLD_SIZE");
}

Test(launchers, a_deepspeed_job_on_several_nodes_is_refused)
{
    shell_expect_error("RANK=2 WORLD_SIZE=4 LOCAL_RANK=0 LOCAL_SIZE=2 print_sum", 1,
                       "DeepSpeed started 4 ranks, but only 2 on this machine");
    shell_expect("LOCAL_SIZE=1 " SHMCCL_RUN "print_sum", 0, "3\n3\n");
    shell_expect(SHMCCL_RUN "env -u LOCAL_WORLD_SIZE LOCAL_SIZE=2 print_sum", 0, "3\n3\n");
}

#define FIRST_TASK                                                                       \
    "SHMCCL_TIMEOUT=0.1 SLURM_JOB_ID=$$ SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_LOCALID=0 " \
    "SLURM_STEP_NUM_TASKS=4 "

Test(launchers, a_timeout_says_why_the_launcher_may_have_promised_too_many_ranks)
{
    shell_expect_error(FIRST_TASK "SLURM_PTY_PORT=1 print_sum", 1, "come from `srun --pty`");
    shell_expect_error(FIRST_TASK "SLURM_PTY_PORT=1 shmccl bench --host", 1, "come from `srun --pty`");
    shell_expect(FIRST_TASK "SLURM_PTY_PORT=1 SHMCCL_TIMEOUT=60 " SHMCCL_RUN "print_sum", 0, "3\n3\n");
    shell_expect_error(FIRST_TASK "SLURM_STEP_TASKS_PER_NODE='2(x2)' RANK=0 WORLD_SIZE=4 print_sum", 1,
                       "spread its ranks over several nodes");
    cr_expect_null(strstr(shell_expect(FIRST_TASK "print_sum", 1, "")->err, "--pty"));
}
