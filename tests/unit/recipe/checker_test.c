/* The checker and the planner take the tree as it is. */
#include "plan/chunking.h"
#include "plan/planner.h"
#include "unit/plan/checker.h"

#include <criterion/criterion.h>

static void check_sizes(int size, int channel_count)
{
    struct capacity capacity = {LEAST_FRAME_BYTES(size),
                                .chunks = {LINE_BYTES, LINE_BYTES, channel_count, 1}};
    struct checker *checker = checker_create(size, NULL, capacity);
    checker->is_host = channel_count == 1;
    for (uint32_t turn = 0; turn < 3 * 40; turn++) {
        struct test_call call = {
            {COLLECTIVE_ALL_REDUCE, .algorithm = turn % 3 < 2 ? ALGORITHM_RING : ALGORITHM_DIRECT},
            .cells = turn / 3,
            .is_in_place = turn % 3 == 1};
        const char *flaw = checker_run(checker, &call);
        cr_assert_null(flaw, "%s: %d ranks, call %u", flaw, size, turn);
    }
    checker_destroy(checker);
}

Test(tree, passes_the_checker_between_calls_of_another_recipe, .timeout = 120)
{
    static const int sizes[] = {1, 2, 3, 4, 5, 6, 7, 8, 16, 33};
    for (size_t index = 0; index < 2 * LENGTH_OF(sizes); index++)
        check_sizes(sizes[index / 2], 1 + (int)(index % 2));
}

Test(tree, is_planned_by_its_properties_and_not_by_the_name_of_the_ring)
{
    struct fabric ring_only = {.p2p = {0xa, 0x5, 0xa, 0x5}, .ring = {0, 1, 2, 3}, .has_stream_waits = true};
    struct settings settings = {.algorithm = ALGORITHM_RING};
    struct signature signature = {{COLLECTIVE_ALL_REDUCE, .dtype = SHMCCL_FLOAT32}, .count = MIB};
    cr_expect_eq(plan_choose(&signature, 4, &ring_only, &settings).route, ROUTE_MEMCPY);
    signature.kind.op = OP_SCALED_SUM;
    /* The tree cannot scale partial sums. A ring of four has pairs, over which relay adds in rank order. */
    cr_expect_eq(plan_choose(&signature, 4, &ring_only, &settings).algorithm, ALGORITHM_RELAY);
}
