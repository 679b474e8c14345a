/* Seeded property tests. TEST_SEED in the environment gives other draws. */
#include "base/clock.h"
#include "common/cases.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct draws {
    uint64_t seed;
    int calls;
    size_t most_bytes;
    bool is_rough;
    int delay_one_in; /* calls, on average, for each one that a rank is late for */
};

static uint64_t first_seed(void)
{
    const char *given = getenv("TEST_SEED");
    uint64_t seed = given ? strtoull(given, NULL, 0) : 1;
    fprintf(stderr, "%s: TEST_SEED=%" PRIu64 "\n", criterion_current_test->name, seed);
    return seed;
}

static void drawn_calls(struct rank *rank)
{
    const struct draws *draws = rank->argument;
    struct random shared = {draws->seed}, own = {hash_word(draws->seed, (uint64_t)rank->index + 1)};
    for (int index = 0; index < draws->calls; index++) {
        struct call call = call_draw(&shared, rank->size, draws->most_bytes);
        call.is_rough = draws->is_rough;
        if (random_one_in(&own, (uint64_t)draws->delay_one_in))
            clock_sleep((double)random_below(&own, 500) * 1e-6);
        check_call(rank, call);
    }
}

CASE(random, any_call_on_any_plan_matches_the_reference)
{
    static const char *const pieces[] = {"piece=128", "piece=256", "piece=1000", "piece=auto"};
    struct random random = {first_seed()};
    for (int job = 0; job < (ON_GPU ? 16 : 60); job++) {
        size_t algorithm = random_below(&random, ALGORITHMS + 1), route = random_below(&random, ROUTES + 1);
        struct team team = {.size = 1 + (int)random_below(&random, ON_GPU ? 5 : 9)};
        team.settings = pieces[random_below(&random, LENGTH_OF(pieces))];
        team.as_threads = random_one_in(&random, 3);
        bool is_in_rank_order = algorithm < ALGORITHMS && strcmp(algorithms[algorithm], "ring") != 0;
        struct draws draws = {random_bits(&random), ON_GPU ? 25 : 60, ON_GPU ? 4 * KIB : 16 * KIB,
                              is_in_rank_order, 10};
        run_plan(algorithm < ALGORITHMS ? algorithms[algorithm] : "auto",
                 route < ROUTES ? routes[route] : "auto", team, drawn_calls, &draws);
    }
}

/* The progress counters start a few calls before they wrap. */
CASE(random, a_long_run_of_mixed_calls_with_late_ranks_crosses_the_counters_wrap)
{
    struct draws draws = {first_seed(), ON_GPU ? 150 : 100000, 2 * KIB, .delay_one_in = ON_GPU ? 10 : 300};
    run_on_every_route("auto", (struct team){.size = 3, .settings = SMALL_PIECES}, drawn_calls, &draws);
}
