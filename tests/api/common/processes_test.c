/* Ranks in namespaces, as zombies, and with forked children. */
#include "api/common/cases.h"
#include "base/clock.h"
#include "support/injected_fault.h"
#include "support/sandbox.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define BYTES (ON_GPU ? 24 * KIB : 256 * KIB)
#define VICTIM 1

static double *shared_death_time(void)
{
    return shared_memory(sizeof(double));
}

static void announce_death(const struct rank *rank)
{
    *(double *)rank->argument = clock_now();
}

static void check_lost(const struct rank *rank, const char *words)
{
    CHECK_ERROR(try_sum(rank, rank->comm, BYTES), SHMCCL_ERR_PEER_LOST, words);
    check_death_was_noticed_in_time(*(const double *)rank->argument);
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

static void become_pid_1(struct rank *rank)
{
    sandbox_enter(rank);
    CHECK(unshare(CLONE_NEWPID) == 0, "cannot make a PID namespace");
    pid_t child = fork_dependent();
    if (child > 0)
        _exit(reap(child) != 0);
    CHECK(getpid() == 1, "the pid is %d", getpid());
    deny_cross_process_calls();
}

static void work_as_pid_1(struct rank *rank)
{
    /* While one rank is late, the others check many times whether it is alive. */
    for (int late = 0; late < rank->size; late++) {
        clock_sleep(rank->index == late ? 0.1 : 0);
        CHECK_OK(try_sum(rank, rank->comm, BYTES));
    }
    ranks_barrier();
    if (rank->index == VICTIM)
        announce_death(rank);
    else
        check_lost(rank, "rank 1 (pid 1) died");
    _exit(EXIT_SUCCESS);
}

CASE(processes, that_are_each_pid_1_work_and_only_a_real_death_is_seen)
{
    sandbox_create("64m");
    run_on_every_route("auto", (struct team){.size = 3, .before = become_pid_1}, work_as_pid_1,
                       shared_death_time());
}

/* The victim's parent takes its place at the second ranks_barrier, and reaps it only after that. */
static void adopt_the_victim(struct rank *rank)
{
    pid_t child = rank->index == VICTIM ? fork_dependent() : 0;
    if (child == 0)
        return;
    await_state(child, 'Z');
    ranks_barrier();
    reap(child);
    _exit(EXIT_SUCCESS);
}

static void leave_a_zombie(struct rank *rank)
{
    ranks_barrier();
    if (rank->index == VICTIM) {
        announce_death(rank);
        raise(SIGKILL);
    }
    check_lost(rank, "rank 1 (pid");
    ranks_barrier();
}

CASE(processes, a_zombie_counts_as_dead)
{
    run_on_every_route("auto", (struct team){.size = 3, .before = adopt_the_victim}, leave_a_zombie,
                       shared_death_time());
}

/* A forked child, like a data loader's. CUDA does not work in it, so its own job uses host buffers. */
static _Noreturn void run_data_loader(struct rank *rank, const struct buffer *buffer)
{
    CHECK_ERROR(shmccl_all_reduce(buffer->start, buffer->start, 1, SHMCCL_INT32, SHMCCL_SUM, rank->comm,
                                  rank->stream),
                SHMCCL_ERR_UNSUPPORTED, "forked");
    CHECK_ERROR(shmccl_comm_synchronize(rank->comm, rank->stream), SHMCCL_ERR_UNSUPPORTED, "forked");
    CHECK_ERROR(shmccl_barrier(rank->comm), SHMCCL_ERR_UNSUPPORTED, "forked");
    CHECK_ERROR(shmccl_comm_status(rank->comm), SHMCCL_ERR_UNSUPPORTED, "forked");
    CHECK(count_resources().mappings == 0, "the child has its parent's mappings");
    shmccl_comm_abort(rank->comm);
    shmccl_comm_destroy(rank->comm);
    CHECK_ERROR(try_join(rank), ON_GPU ? SHMCCL_ERR_UNSUPPORTED : SHMCCL_OK, ON_GPU ? "forked" : NULL);
    rank->device = NULL;
    rank->stream = SHMCCL_HOST;
    CHECK_OK(try_sum(rank, rank->comm, BYTES));
    _exit(EXIT_SUCCESS);
}

static void fork_a_data_loader(struct rank *rank)
{
    struct buffer buffer = buffer_make(rank, MEMORY_DEVICE, sizeof(int32_t), 0);
    CHECK_OK(try_sum(rank, rank->comm, BYTES));
    pid_t child = fork_dependent();
    if (child == 0)
        run_data_loader(rank, &buffer);
    CHECK(reap(child) == 0, "the child failed");
    buffer_free(&buffer);
    clock_sleep(0.05 * rank->index);
    CHECK_OK(try_sum(rank, rank->comm, BYTES));
}

CASE(processes, a_forked_child_is_refused_may_join_its_own_job_and_leaves_the_parent_unharmed)
{
    run_on_every_route("auto", (struct team){.size = 2}, fork_a_data_loader, NULL);
}

/*
 * The child takes its parent's place at the last ranks_barrier, so it is alive until the others have got
 * there.
 */
static void die_and_leave_an_orphan(void)
{
    if (fork() != 0)
        raise(SIGKILL);
    alarm(60);
    ranks_barrier();
    _exit(EXIT_SUCCESS);
}

static void outlive_the_parent(struct rank *rank)
{
    ranks_barrier();
    if (rank->index == VICTIM) {
        announce_death(rank);
        die_and_leave_an_orphan();
    }
    check_lost(rank, "rank 1 (pid");
    ranks_barrier();
}

CASE(processes, a_child_that_outlives_its_killed_parent_does_not_hide_the_death)
{
    survive_on_every_route((struct team){.size = 3}, rank_bit(VICTIM), outlive_the_parent,
                           shared_death_time());
}
