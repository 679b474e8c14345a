/* Once a communicator is set up, a collective needs nothing from the allocator or the kernel but to wait. */
#include "api/faults/injection.h"
#include "base/numbers.h"
#include "support/ranks.h"

#include <criterion/criterion.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MOST_SIZE 3
#define MOST_COUNT 300000

static bool make_calls(const struct rank *rank)
{
    static float send[MOST_SIZE * MOST_COUNT];
    static float recv[MOST_SIZE * MOST_COUNT];
    shmccl_comm *comm = rank->comm;
    for (size_t count = 0; count < MOST_COUNT; count = 8 * count + 1)
        if (shmccl_all_reduce(send, recv, count, SHMCCL_FLOAT32, SHMCCL_AVG, comm, SHMCCL_HOST) ||
            shmccl_broadcast(send, recv, count, SHMCCL_FLOAT32, 0, comm, SHMCCL_HOST) ||
            shmccl_all_to_all(send, recv, count, SHMCCL_FLOAT32, comm, SHMCCL_HOST) || shmccl_barrier(comm))
            return false;
    return true;
}

static void make_calls_without_memory(struct rank *rank)
{
    struct injection injection = {.step = 0};
    injection_begin(&injection);
    bool is_well = make_calls(rank);
    injection_end();
    CHECK(is_well && !injection.injected_in, "a collective called %s", injection.injected_in);
}

Test(data_path, allocates_nothing)
{
    ranks_run((struct team){.size = 2}, make_calls_without_memory, NULL);
}

#define ALLOW(call) \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

/* Any system call but the exit, and those that a wait for a peer needs, kills the rank. */
static void make_calls_without_the_kernel(struct rank *rank)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        ALLOW(SYS_exit_group),
        ALLOW(rank->size > 1 ? SYS_sched_yield : SYS_exit_group),
        ALLOW(rank->size > 1 ? SYS_futex : SYS_exit_group),
        ALLOW(rank->size > 1 ? SYS_clock_gettime : SYS_exit_group),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    struct sock_fprog program = {LENGTH_OF(rules), rules};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
              prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0,
          "cannot filter system calls");
    syscall(SYS_exit_group, make_calls(rank) ? 0 : 1);
}

/* Only a team of one never waits, so only there are the system calls for waiting forbidden too. */
Test(data_path, makes_no_system_call_unless_it_waits)
{
    for (int size = 1; size <= MOST_SIZE; size++)
        ranks_run((struct team){.size = size}, make_calls_without_the_kernel, NULL);
}
