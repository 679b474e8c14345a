#include "host/collective/bypass.h"

#include <criterion/criterion.h>

/* Runs one period on cores where the two kinds of store cost so much. Returns the chunks that bypassed. */
static int run_period(struct bypass *bypass, double ordinary, double bypassing)
{
    int bypassed = 0;
    for (int chunk = 0; chunk < BYPASS_PERIOD_CHUNKS; chunk++) {
        bool is_on = bypass_is_on(bypass);
        bypassed += is_on;
        bypass_advance(bypass, !bypass_is_timed(bypass) ? 0 : is_on ? bypassing : ordinary);
    }
    return bypassed;
}

Test(bypass, follows_the_cores_from_near_to_far_and_back_within_a_period)
{
    struct bypass bypass = {0};
    cr_assert_eq(run_period(&bypass, 30, 58), 12);
    cr_assert_eq(run_period(&bypass, 140, 58), 1024 - 12);
    cr_assert_eq(run_period(&bypass, 140, 58), 1024 - 12);
    cr_assert(bypass_is_on(&bypass));
    cr_assert_eq(run_period(&bypass, 30, 58), 12);
    cr_assert_not(bypass_is_on(&bypass));
}

Test(bypass, a_small_gain_or_a_clock_that_stands_still_keeps_ordinary_stores)
{
    struct bypass bypass = {0};
    run_period(&bypass, 65, 58);
    cr_assert_not(bypass_is_on(&bypass));
    run_period(&bypass, 0, 0);
    cr_assert_not(bypass_is_on(&bypass));
}

Test(bypass, a_kind_is_timed_only_when_it_has_written_every_frame)
{
    struct bypass bypass = {0};
    int timed[2] = {0}, in_a_row = 0;
    for (int chunk = 0; chunk < BYPASS_PERIOD_CHUNKS; chunk++) {
        bool is_on = bypass_is_on(&bypass);
        cr_assert(!bypass_is_timed(&bypass) || in_a_row >= FRAME_COUNT, "chunk %d", chunk);
        timed[is_on] += bypass_is_timed(&bypass);
        bypass_advance(&bypass, 0);
        in_a_row = bypass_is_on(&bypass) == is_on ? in_a_row + 1 : 0;
    }
    cr_assert(timed[false] == 8 && timed[true] == 8);
}
