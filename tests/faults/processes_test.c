/* Ranks in namespaces, as zombies, with forked children, and short of cores. */
#include "base/clock.h"
#include "base/numbers.h"
#include "support/mishap.h"
#include "support/sandbox.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define BYTES (256 * KIB)
#define VICTIM 1

static void join(struct rank *rank)
{
    CHECK_OK(shmccl_comm_init(rank->job, rank->index, rank->size, rank->config, &rank->comm));
}

static int reap(pid_t child)
{
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child, "cannot wait for a child");
    return status;
}

static void deny_cross_process_calls(void)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ptrace, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
    };
    struct sock_fprog program = {LENGTH_OF(rules), rules};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
              prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0,
          "cannot install a filter");
}

static void work_as_pid_1(struct rank *rank)
{
    CHECK(unshare(CLONE_NEWPID) == 0, "cannot make a PID namespace");
    pid_t child = fork_dependent();
    if (child > 0)
        _exit(reap(child) != 0);
    CHECK(getpid() == 1, "the pid is %d", getpid());
    deny_cross_process_calls();
    join(rank);
    /* While one rank is late, the others look many times at whether it lives. */
    for (int late = 0; late < rank->size; late++) {
        clock_sleep(rank->index == late ? 0.1 : 0);
        CHECK_OK(try_sum(rank, rank->comm, BYTES));
    }
    ranks_meet();
    if (rank->index != VICTIM)
        CHECK_ERROR(try_sum(rank, rank->comm, BYTES), SHMCCL_ERR_PEER_LOST, "rank 1 (pid 1) died");
    _exit(EXIT_SUCCESS);
}

Test(processes, that_are_each_pid_1_work_and_only_a_real_death_is_seen)
{
    sandbox_create("64m");
    ranks_run((struct team){.size = 3, .before = sandbox_enter, .without_comm = true}, work_as_pid_1, NULL);
}

static void leave_a_zombie(struct rank *rank)
{
    pid_t child = rank->index == VICTIM ? fork_dependent() : 0;
    if (child > 0) {
        await_state(child, 'Z');
        ranks_meet();
        reap(child);
        return;
    }
    join(rank);
    if (rank->index == VICTIM)
        raise(SIGKILL);
    CHECK_ERROR(try_sum(rank, rank->comm, BYTES), SHMCCL_ERR_PEER_LOST, "rank 1 (pid");
    ranks_meet();
}

Test(processes, a_zombie_counts_as_dead)
{
    ranks_run((struct team){.size = 3, .without_comm = true}, leave_a_zombie, NULL);
}

static void fork_a_loader(struct rank *rank)
{
    pid_t child = fork_dependent();
    if (child == 0) {
        CHECK_ERROR(try_sum(rank, rank->comm, BYTES), SHMCCL_ERR_UNSUPPORTED, "forked");
        CHECK_ERROR(shmccl_barrier(rank->comm), SHMCCL_ERR_UNSUPPORTED, "forked");
        CHECK_ERROR(shmccl_comm_status(rank->comm), SHMCCL_ERR_UNSUPPORTED, "forked");
        CHECK(census_take().mappings == 0, "the child has its parent's mappings");
        shmccl_comm_abort(rank->comm);
        shmccl_comm_destroy(rank->comm);
        join(rank);
        CHECK_OK(try_sum(rank, rank->comm, BYTES));
        _exit(EXIT_SUCCESS);
    }
    CHECK(reap(child) == 0, "the child failed");
    clock_sleep(0.05 * rank->index);
    CHECK_OK(try_sum(rank, rank->comm, BYTES));
}

Test(processes, a_forked_child_is_refused_may_join_its_own_job_and_leaves_the_parent_unharmed)
{
    ranks_run((struct team){.size = 2}, fork_a_loader, NULL);
}

/* The child takes its parent's place at ranks_meet, so it is alive until the others have got there. */
static void die_and_leave_an_orphan(void)
{
    if (fork() != 0)
        raise(SIGKILL);
    alarm(60);
    ranks_meet();
    _exit(EXIT_SUCCESS);
}

static void outlive_the_parent(struct rank *rank)
{
    if (rank->index == VICTIM)
        die_and_leave_an_orphan();
    CHECK_ERROR(try_sum(rank, rank->comm, BYTES), SHMCCL_ERR_PEER_LOST, "rank 1 (pid");
    ranks_meet();
}

Test(processes, a_child_that_outlives_its_killed_parent_does_not_hide_the_death)
{
    ranks_survive((struct team){.size = 3}, rank_bit(VICTIM), outlive_the_parent, NULL);
}

static void *join_in_thread(void *rank)
{
    join(rank);
    return NULL;
}

/* The orphan inherits the locks that mark the half-made job as alive. */
static void restart_beside_an_orphan(struct rank *rank)
{
    int lifeline[2];
    CHECK(pipe(lifeline) == 0, "cannot make a pipe");
    pid_t first_try = rank->index == 0 ? fork_dependent() : -1;
    if (first_try == 0) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, join_in_thread, rank) == 0, "cannot start a thread");
        while (census_take().threads < 3)
            clock_sleep(0.001);
        clock_sleep(0.2);
        if (fork() != 0)
            raise(SIGKILL);
        close(lifeline[1]);
        _exit((int)read(lifeline[0], lifeline, 1));
    }
    if (first_try > 0)
        reap(first_try);
    ranks_meet();
    join(rank);
    CHECK_OK(try_sum(rank, rank->comm, BYTES));
}

Test(processes, an_orphan_of_a_killed_rendezvous_does_not_block_the_restart)
{
    ranks_run((struct team){2, "timeout=20", .without_comm = true}, restart_beside_an_orphan, NULL);
}

static double cpu_seconds(void)
{
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (double)used.tv_sec + (double)used.tv_nsec * 1e-9;
}

static void wait_idly(struct rank *rank)
{
    const double seconds = 3;
    double before = cpu_seconds();
    clock_sleep(rank->index == 0 ? seconds : 0);
    CHECK_OK(shmccl_barrier(rank->comm));
    double share = (cpu_seconds() - before) / seconds;
    CHECK(share < 0.02, "the wait took %.1f%% of a core", 100 * share);
}

Test(processes, a_long_barrier_takes_under_2_percent_of_a_core)
{
    ranks_run((struct team){.size = 3}, wait_idly, NULL);
}

static void take_the_first_core(struct rank *rank)
{
    cpu_set_t cores;
    CHECK(sched_getaffinity(0, sizeof cores, &cores) == 0, "rank %d cannot read its cores", rank->index);
    for (int core = CPU_SETSIZE - 1; CPU_COUNT(&cores) > 1; core--)
        CPU_CLR(core, &cores);
    CHECK(sched_setaffinity(0, sizeof cores, &cores) == 0, "rank %d cannot be bound", rank->index);
}

static void make_many_calls(struct rank *rank)
{
    for (int call = 0; call < 500; call++)
        CHECK_OK(try_sum(rank, rank->comm, call % 10 ? 8 : BYTES));
}

Test(processes, eight_ranks_on_one_core_make_steady_progress)
{
    ranks_run((struct team){8, "timeout=10", .before = take_the_first_core}, make_many_calls, NULL);
}
