#include "api/common/cases.h"
#include "base/clock.h"

#include <stdatomic.h>
#include <stdio.h>

#define ROUNDS 200

static void count_arrivals(struct rank *rank)
{
    atomic_int *arrivals = (atomic_int *)rank->argument;
    for (int round = 0; round < ROUNDS; round++) {
        char name[32];
        snprintf(name, sizeof name, "epoch %d", round);
        if (round % 20 == rank->index)
            clock_sleep(0.002);
        arrivals[round]++;
        CHECK_OK(round % 2 ? shmccl_barrier(rank->comm) : shmccl_barrier_named(rank->comm, name));
        CHECK(arrivals[round] == rank->size, "only %d ranks had reached barrier %d", arrivals[round], round);
    }
}

Test(barrier, lets_no_rank_leave_before_all_have_come)
{
    for (int size = 1; size <= 5; size++)
        ranks_run((struct team){.size = size, .as_threads = size == 4}, count_arrivals,
                  shared_memory(ROUNDS * sizeof(atomic_int)));
}

static void one_name_differs(struct rank *rank)
{
    ranks_barrier(); /* or the failure may reach a rank that is still in its init */
    shmccl_status status =
        shmccl_barrier_named(rank->comm, rank->index == 2 ? "after saving" : "before saving");
    CHECK_ERROR(status, SHMCCL_ERR_MISMATCH, "after saving");
    CHECK_ERROR(status, SHMCCL_ERR_MISMATCH, "before saving");
    CHECK_ERROR(shmccl_barrier(rank->comm), SHMCCL_ERR_MISMATCH, NULL);
}

Test(barrier, different_names_are_both_reported_on_every_rank)
{
    ranks_run((struct team){.size = 3}, one_name_differs, NULL);
}

static void long_names(struct rank *rank)
{
    char name[1024];
    snprintf(name, sizeof name, "%01000d", 0);
    CHECK_OK(shmccl_barrier_named(rank->comm, name));
    snprintf(name, sizeof name, "%01000d", rank->index);
    CHECK_ERROR(shmccl_barrier_named(rank->comm, name), SHMCCL_ERR_MISMATCH, "barrier");
}

Test(barrier, long_names_that_differ_only_at_the_end_are_told_apart)
{
    ranks_run((struct team){.size = 2}, long_names, NULL);
}
