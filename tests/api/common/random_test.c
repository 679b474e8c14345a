/* Seeded property tests. TEST_SEED in the environment gives other draws. */
#include "api/common/cases.h"
#include "base/clock.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LONGEST_BURST 6

struct draws {
    uint64_t seed;
    int calls;
    size_t most_bytes;
    bool is_rough;
    int delay_one_in; /* a rank is late for one in this many calls */
};

static uint64_t first_seed(void)
{
    const char *given = getenv("TEST_SEED");
    uint64_t seed = given ? strtoull(given, NULL, 0) : 1;
    fprintf(stderr, "%s: TEST_SEED=%" PRIu64 "\n", criterion_current_test->name, seed);
    return seed;
}

/* Calls come in bursts, with no wait for the stream between them, and now and then as a group. */
static void drawn_burst(struct rank *rank, struct random *shared, struct random *own, int length)
{
    const struct draws *draws = rank->argument;
    struct trial *trials[LONGEST_BURST];
    for (int index = 0; index < length; index++) {
        struct call call = call_draw(shared, rank->size, draws->most_bytes);
        call.is_rough = draws->is_rough;
        trials[index] = trial_prepare(rank, call);
    }
    bool is_group = random_one_in(own, 5);
    if (is_group)
        CHECK_OK(shmccl_group_start());
    for (int index = 0; index < length; index++) {
        if (random_one_in(own, (uint64_t)draws->delay_one_in))
            clock_sleep((double)random_below(own, ON_GPU ? 5000 : 500) * 1e-6);
        CHECK_OK(trial_issue(trials[index], rank->stream));
    }
    if (is_group)
        CHECK_OK(shmccl_group_end());
    for (int index = 0; index < length; index++) {
        trial_verify(trials[index], rank->stream);
        trial_free(trials[index]);
    }
}

static void drawn_calls(struct rank *rank)
{
    const struct draws *draws = rank->argument;
    struct random shared = {draws->seed}, own = {hash_word(draws->seed, (uint64_t)rank->index + 1)};
    for (int made = 0, length; made < draws->calls; made += length) {
        length = 1 + (int)random_below(&shared, LONGEST_BURST);
        drawn_burst(rank, &shared, &own, length);
    }
}

static void check_drawn_jobs(int job_count, uint64_t salt)
{
    static const char *const chunk_sizes[] = {"piece=128", "piece=256", "piece=1000", "piece=auto"};
    struct random random = {hash_word(first_seed(), salt)};
    for (int job = 0; job < job_count; job++) {
        int algorithm = (int)random_below(&random, algorithm_count() + 1);
        size_t route = random_below(&random, ROUTES + 1);
        struct team team = {.size = 1 + (int)random_below(&random, ON_GPU ? 5 : 9)};
        team.settings = chunk_sizes[random_below(&random, LENGTH_OF(chunk_sizes))];
        team.as_threads = random_one_in(&random, 3);
        bool is_in_rank_order = algorithm < algorithm_count() && algorithm_keeps_rank_order(algorithm);
        struct draws draws = {random_bits(&random), ON_GPU ? 25 : 60, ON_GPU ? 4 * KIB : 16 * KIB,
                              is_in_rank_order, 10};
        run_plan(algorithm < algorithm_count() ? algorithm_name(algorithm) : "auto",
                 route < ROUTES ? routes[route] : "auto", team, drawn_calls, &draws);
    }
}

CASE(random, any_call_on_any_plan_matches_the_reference)
{
    check_drawn_jobs(ON_GPU ? 24 : 60, 0);
}

#if ON_GPU
SIMULATED_TEST(random, any_call_matches_where_work_starts_late_and_out_of_order,
               "4x3090-p2p --set start_delay_ms=2 --set permute_ordinals=on --set resident_blocks=1")
{
    check_drawn_jobs(8, 1);
}

SIMULATED_TEST(random, any_call_matches_where_all_streams_share_one_short_queue,
               "8x4090 --set queues=1 --set queue_depth=16")
{
    check_drawn_jobs(8, 2);
}
#endif

/* The progress counters start a few calls before they wrap. */
CASE(random, a_long_run_of_mixed_calls_with_late_ranks_crosses_the_counters_wrap)
{
    struct draws draws = {first_seed(), ON_GPU ? 150 : 100000, 2 * KIB, .delay_one_in = ON_GPU ? 10 : 300};
    run_on_every_route("auto", (struct team){.size = 3, .settings = SMALL_CHUNKS}, drawn_calls, &draws);
}

#if !ON_GPU
/* A team of two on the host has its own slot placement: each rank writes into the other's outbox. */
CASE(random, a_long_run_of_mixed_calls_of_two_ranks_matches_the_reference)
{
    static const char *const chunk_sizes[] = {"piece=128", "piece=1000", "piece=auto"};
    for (size_t index = 0; index < LENGTH_OF(chunk_sizes); index++) {
        struct draws draws = {hash_word(first_seed(), index), 4000, 32 * KIB, .delay_one_in = 100};
        run_on_every_route("auto", (struct team){.size = 2, .settings = chunk_sizes[index]}, drawn_calls,
                           &draws);
    }
}
#endif
