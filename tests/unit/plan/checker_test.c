/* The checker finds each kind of flaw that it promises to find. */
#include "plan/chunking.h"
#include "unit/plan/checker.h"

#include <criterion/criterion.h>

#define SIZE 3
#define ROUND_CELLS (SIZE * LINE_BYTES / CELL_BYTES)

static struct checker *checker;
static struct test_call order;

static void set_up(void)
{
    struct capacity capacity = {LEAST_FRAME_BYTES(SIZE),
                                .chunks = {LINE_BYTES, LINE_BYTES, .channel_count = 1, .round_count = 1}};
    checker = checker_create(SIZE, NULL, capacity);
    /* Steps 0 and 1 scatter shards, step 2 reduces, and steps 3 and 4 gather. */
    order = (struct test_call){.kind = {COLLECTIVE_ALL_REDUCE, .algorithm = ALGORITHM_DIRECT},
                               .cells = 2 * FRAME_COUNT * ROUND_CELLS};
}

static void tear_down(void)
{
    checker_destroy(checker);
}

TestSuite(checker, .init = set_up, .fini = tear_down, .timeout = 60);

static struct step *step_of(int rank, int index)
{
    return (struct step *)&schedule_find(&checker->schedules[rank], order.kind)->steps[index];
}

static struct operand *operands_of(int rank, int index)
{
    return (struct operand *)schedule_find(&checker->schedules[rank], order.kind)->operands +
           step_of(rank, index)->first_operand;
}

static void expect_flaw(const char *flaw)
{
    const char *found = checker_run(checker, &order);
    cr_assert_str_eq(found ? found : "none", flaw);
}

Test(checker, passes_what_the_other_tests_break)
{
    expect_flaw("none");
}

Test(checker, finds_a_missing_contribution)
{
    operands_of(2, 4)[1].index = 1;
    operands_of(2, 4)[0] = operands_of(2, 3)[0];
    order.cells = ROUND_CELLS;
    expect_flaw("a buffer ends with the wrong contributions");
}

Test(checker, finds_a_contribution_counted_twice)
{
    operands_of(0, 2)[2] = operands_of(0, 2)[1];
    expect_flaw("a contribution is counted twice");
}

Test(checker, finds_a_shard_sent_to_the_wrong_rank)
{
    operands_of(0, 0)[0].index = 2;
    expect_flaw("data from different places is combined");
}

Test(checker, finds_sources_out_of_rank_order)
{
    struct operand *operands = operands_of(1, 2);
    struct operand first = operands[0];
    operands[0] = operands[2];
    operands[2] = first;
    expect_flaw("a result is not combined in rank order");
}

Test(checker, finds_an_average_that_is_never_divided)
{
    step_of(1, 2)->finishes = false;
    expect_flaw("a result is not finished exactly once");
}

Test(checker, finds_an_average_that_is_divided_twice)
{
    step_of(1, 3)->reduces = step_of(1, 3)->finishes = true;
    expect_flaw("a result is not finished exactly once");
}

/* In the order in which the checker happens to run the ranks, the data is there in time. */
Test(checker, finds_a_read_that_waits_for_too_early_a_step)
{
    operands_of(2, 2)[0].position--;
    expect_flaw("a slot may be read before it is written");
}

Test(checker, finds_a_write_that_does_not_wait_for_its_reader)
{
    order.kind.collective = COLLECTIVE_BROADCAST;
    step_of(0, 0)->destination_count -= 2; /* its last reader, and its own output */
    expect_flaw("a slot may be overwritten before its last read");
}

Test(checker, finds_a_write_that_does_not_wait_for_the_previous_call)
{
    order.kind.collective = COLLECTIVE_BROADCAST;
    expect_flaw("none");
    checker->channels[0][0].previous_rounds = 0;
    expect_flaw("a slot may be overwritten before its last read");
}

Test(checker, finds_that_short_calls_are_safe_only_because_headers_are_matched)
{
    order = (struct test_call){.kind = {COLLECTIVE_BROADCAST, .algorithm = ALGORITHM_DIRECT}, .cells = 1};
    checker->ignores_headers = true;
    expect_flaw("none");
    expect_flaw("none");
    expect_flaw("a slot may be overwritten before its last read");
}

Test(checker, finds_an_input_overwritten_in_place)
{
    order.kind.collective = COLLECTIVE_ALL_TO_ALL;
    order.cells = 1;
    /* Rank 0 takes in rank 2's shard before it has sent its own. */
    struct step sending = *step_of(0, 1);
    *step_of(0, 1) = *step_of(0, 3);
    *step_of(0, 3) = sending;
    step_of(0, 1)->lag = 0;
    operands_of(2, 4)[0].position = 4;
    expect_flaw("none");
    order.is_in_place = true;
    expect_flaw("a buffer ends with the wrong contributions");
}

Test(checker, finds_a_deadlock)
{
    for (int rank = 0; rank < SIZE; rank++)
        step_of(rank, 3)->lag = 0;
    expect_flaw("the ranks deadlock");
}

Test(checker, finds_a_wait_for_a_step_that_signals_nothing)
{
    operands_of(2, 2)[0].position++;
    expect_flaw("a move waits for a step that the peer does not make");
}

Test(checker, finds_a_slot_beyond_the_frame)
{
    operands_of(0, 0)[1].index = MOST_STEPS(SIZE);
    expect_flaw("a slot lies outside its frame");
}

Test(checker, finds_that_the_places_of_the_host_are_safe_only_if_moves_keep_their_order)
{
    static const enum collective collectives[] = {COLLECTIVE_ALL_REDUCE, COLLECTIVE_ALL_GATHER};
    for (int trial = 0; trial < 4; trial++) {
        struct capacity capacity = checker->capacity;
        checker_destroy(checker);
        checker = checker_create(2, NULL, capacity);
        checker->is_host = true;
        checker->ignores_order = trial % 2;
        order.kind.collective = collectives[trial / 2];
        expect_flaw(checker->ignores_order ? "a slot may be overwritten before its last read" : "none");
    }
}
