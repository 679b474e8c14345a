/* A process with more communicators than its monitor visits in a tick. */
#include "api/common/cases.h"
#include "support/injected_fault.h"
#include "support/sandbox.h"
#include "support/shell.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

/* More than the robust mutexes that the kernel marks for one thread. */
#define SUBGROUPS 2100
#define SMALL "memory=256K"

static shmccl_comm *subgroups[SUBGROUPS];

static void make_subgroups(const struct rank *rank, int count)
{
    for (int index = 0; index < count; index++)
        CHECK_OK(shmccl_comm_split(rank->comm, 0, 0, NULL, &subgroups[index]));
}

static void destroy_subgroups(int first, int count, int stride)
{
    for (int index = first; index < count; index += stride)
        shmccl_comm_destroy(subgroups[index]);
}

static void count_threads_and_descriptors(struct rank *rank)
{
    struct resource_counts before = count_resources();
    make_subgroups(rank, 1000);
    struct resource_counts after = count_resources();
    CHECK(after.threads == before.threads && after.descriptors == before.descriptors,
          "%d threads and %d descriptors", after.threads, after.descriptors);
    ranks_barrier();
    FILE *output = popen(FORMAT("'%s/shmccl' status --json %d", program_folder(), getpid()), "re");
    json_t *document = json_loadf(output, 0, NULL);
    CHECK(pclose(output) == 0 && json_array_size(document) == 1001, "status shows %zu",
          json_array_size(document));
    json_decref(document);
    ranks_barrier();
    destroy_subgroups(0, 1000, 1);
    check_no_leak(before);
}

Test(many_subgroups, take_no_threads_or_descriptors_and_status_shows_all)
{
    sandbox_create("1g");
    ranks_run((struct team){2, SMALL, .before = sandbox_enter}, count_threads_and_descriptors, NULL);
}

static void die_with_all_subgroups(struct rank *rank)
{
    make_subgroups(rank, SUBGROUPS);
    ranks_barrier();
    if (rank->index == 1)
        raise(SIGKILL);
    for (int index = 0; index < SUBGROUPS; index += SUBGROUPS / 10 - 1)
        CHECK_ERROR(shmccl_barrier(subgroups[index]), SHMCCL_ERR_PEER_LOST, "died");
    CHECK_ERROR(shmccl_barrier(rank->comm), SHMCCL_ERR_PEER_LOST, "died");
    destroy_subgroups(0, SUBGROUPS, 1);
}

Test(many_subgroups, each_sees_a_death)
{
    sandbox_create("2g");
    ranks_survive((struct team){2, SMALL, .before = sandbox_enter}, rank_bit(1), die_with_all_subgroups,
                  NULL);
}

static void deadlock_among_idle_subgroups(struct rank *rank)
{
    make_subgroups(rank, 1000);
    shmccl_comm *mine = subgroups[rank->index ? 100 : 700];
    CHECK_OK(shmccl_comm_set_timeout(mine, rank->index ? 2000 : 1000));
    if (rank->index == 0)
        CHECK_ERROR(shmccl_barrier(mine), SHMCCL_ERR_TIMEOUT, "(#101)");
    CHECK_OK(shmccl_barrier(subgroups[100]));
    destroy_subgroups(0, 1000, 1);
}

Test(many_subgroups, hide_no_deadlock)
{
    sandbox_create("1g");
    ranks_run((struct team){2, SMALL, .before = sandbox_enter}, deadlock_among_idle_subgroups, NULL);
}
