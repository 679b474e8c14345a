/* Ranks that do not fit together, and names that are used again. */
#include "base/clock.h"
#include "base/numbers.h"
#include "support/injected_fault.h"
#include "support/random.h"

#include <criterion/criterion.h>
#include <stdio.h>

static void join_again_and_again(struct rank *rank)
{
    struct random random = {rank->index};
    struct resource_counts before = count_resources();
    for (int turn = 0; turn < 100; turn++) {
        shmccl_comm *comm;
        clock_sleep(random_one_in(&random, 3) ? 1e-6 * (double)random_below(&random, 3000) : 0);
        CHECK_OK(shmccl_comm_init(rank->job, rank->index, rank->size, rank->config, &comm));
        int turns = turn;
        if (turn % 2 == 0)
            CHECK_OK(shmccl_all_reduce(&turn, &turns, 1, SHMCCL_INT32, SHMCCL_AVG, comm, SHMCCL_HOST));
        CHECK(turns == turn, "turn %d met another", turn);
        clock_sleep(random_one_in(&random, 3) ? 1e-6 * (double)random_below(&random, 3000) : 0);
        shmccl_comm_destroy(comm);
    }
    check_no_leak(before);
}

Test(rendezvous, one_name_serves_100_times_with_skew_and_no_leak)
{
    ranks_run((struct team){.size = 4, .without_comm = true}, join_again_and_again, NULL);
}

struct conflict {
    int ranks[2];
    int sizes[2];
    const char *setting; /* of the second alone */
    const char *value;
    shmccl_status status;
    const char *words;
};

static void claim(struct rank *rank)
{
    const struct conflict *conflict = rank->argument;
    shmccl_config *config;
    CHECK_OK(shmccl_config_copy(rank->config, &config));
    if (conflict->setting && rank->index == 1)
        CHECK_OK(shmccl_config_set(config, conflict->setting, conflict->value));
    struct resource_counts before = count_resources();
    ranks_barrier();
    CHECK_ERROR(shmccl_comm_init(rank->job, conflict->ranks[rank->index], conflict->sizes[rank->index],
                                 config, &rank->comm),
                conflict->status, conflict->words);
    check_no_leak(before);
    shmccl_config_destroy(config);
}

static void expect_refusal(struct conflict conflict)
{
    const char *settings = conflict.status == SHMCCL_ERR_TIMEOUT ? "timeout=2" : "";
    ranks_run((struct team){2, settings, .without_comm = true}, claim, &conflict);
}

Test(rendezvous, a_rank_claimed_twice_fails_both_claimants)
{
    expect_refusal((struct conflict){{1, 1}, {3, 3}, .status = SHMCCL_ERR_MISMATCH, "claimed twice"});
}

Test(rendezvous, different_sizes_fail_both_ranks)
{
    expect_refusal((struct conflict){{0, 1}, {2, 3}, .status = SHMCCL_ERR_MISMATCH, "but another says"});
}

Test(rendezvous, different_settings_are_shown_to_both_ranks)
{
    expect_refusal((struct conflict){{0, 1},
                                     {2, 2},
                                     "algo",
                                     "ring",
                                     SHMCCL_ERR_MISMATCH,
                                     "SHMCCL_ALGO is auto on rank 0 but ring on rank 1"});
}

Test(rendezvous, ranks_that_never_start_are_named_at_the_timeout)
{
    expect_refusal(
        (struct conflict){{0, 2}, {4, 4}, .status = SHMCCL_ERR_TIMEOUT, "ranks 1 and 3 never arrived"});
}

Test(rendezvous, more_than_64_ranks_are_refused_at_once)
{
    expect_refusal((struct conflict){{0, 1}, {65, 65}, .status = SHMCCL_ERR_ARGUMENT, "must be 1 to 64"});
}

/* The names differ only where no file name could. */
static void join_one_of_two_jobs(struct rank *rank)
{
    char job[600];
    int side = rank->index % 2;
    snprintf(job, sizeof job, "../%s/\n%500s%d", rank->job, "", side);
    CHECK_OK(shmccl_comm_init(job, rank->index / 2, 2, NULL, &rank->comm));
    int sum = rank->index;
    CHECK_OK(shmccl_all_reduce(&sum, &sum, 1, SHMCCL_INT32, SHMCCL_SUM, rank->comm, SHMCCL_HOST));
    CHECK(sum == 2 + 2 * side, "the jobs were mixed");
}

Test(rendezvous, any_text_is_a_name_and_keeps_jobs_apart)
{
    ranks_run((struct team){.size = 4, .without_comm = true}, join_one_of_two_jobs, NULL);
}
