/* Each algorithm on each route, for each number of ranks. */
#include "api/common/cases.h"

#include <stdio.h>
#include <string.h>

static void all_reduces_and_broadcasts(struct rank *rank)
{
    /* Less than an element a rank, part of a round, and several rounds with a ragged end. */
    const size_t counts[] = {1, 61, 64 * 5 * (size_t)rank->size + 37};
    for (size_t index = 0; index < LENGTH_OF(counts); index++) {
        struct call call = {ALL_REDUCE,    SHMCCL_FLOAT32,        SHMCCL_SUM,
                            counts[index], .in_place = index % 2, .seed = index};
        check_call(rank, call);
        call.collective = BROADCAST;
        call.root = (int)index % rank->size;
        check_call(rank, call);
    }
    check_call(rank, (struct call){ALL_REDUCE, SHMCCL_BFLOAT16, SHMCCL_AVG, counts[2], .in_place = true});
}

static void check_plans(int size)
{
    struct team team = {.size = size, .settings = SMALL_CHUNKS " log=info"};
    for (int algorithm = 0; algorithm < algorithm_count(); algorithm++)
        for (int route = 0; route < ROUTES; route++) {
            const struct outcome *outcome =
                run_plan(algorithm_name(algorithm), routes[route], team, all_reduces_and_broadcasts, NULL);
            char plan[64];
            snprintf(plan, sizeof plan, ": %s over %s", algorithm_name(algorithm), routes[route]);
            if (size > 1) /* a rank alone only copies */
                expect_plan(outcome, "all_reduce", plan);
            if (size > 1 && algorithm == 0)
                expect_plan(outcome, "broadcast", plan);
        }
}

CASE(plans, are_exact_with_1_rank)
{
    check_plans(1);
}

CASE(plans, are_exact_with_2_ranks)
{
    check_plans(2);
}

CASE(plans, are_exact_with_3_ranks)
{
    check_plans(3);
}

CASE(plans, are_exact_with_4_ranks)
{
    check_plans(4);
}

CASE(plans, are_exact_with_8_ranks)
{
    check_plans(8);
}

static void growing_all_reduces(struct rank *rank)
{
    const size_t *most = rank->argument;
    for (size_t count = 1; count <= *most; count = count * 4 + 1)
        check_call(rank, (struct call){ALL_REDUCE, SHMCCL_INT64, SHMCCL_SUM, count, .in_place = count % 3,
                                       .seed = count});
}

CASE_ON(plans, chosen_by_default_are_exact_from_bytes_to_megabytes, "4x4090")
{
    const size_t most = ON_GPU ? 400000 : 1400000;
    for (int size = 2; size <= 3; size++)
        run_plan("auto", "auto", (struct team){.size = size}, growing_all_reduces, &most);
}

CASE(plans, fit_in_little_memory)
{
    const size_t most = 30000;
    run_on_every_plan((struct team){.size = 2, .settings = "memory=64K"}, growing_all_reduces, &most);
}

/* A chunk takes much longer to reduce than to move, so the transfers would overtake if they did not wait. */
static void slow_reductions(struct rank *rank)
{
    check_call(rank, (struct call){REDUCE, SHMCCL_INT8, SHMCCL_AVG, .count = 6000000});
}

CASE(plans, do_not_let_transfers_overtake_slow_reductions)
{
    run_plan("auto", "memcpy", (struct team){.size = 2, .settings = "piece=1M"}, slow_reductions, NULL);
}

static void rough_sums(struct rank *rank)
{
    for (shmccl_dtype dtype = SHMCCL_FLOAT16; dtype <= SHMCCL_FLOAT64; dtype++) {
        check_call(rank, (struct call){ALL_REDUCE, dtype, SHMCCL_SUM, 301, .is_rough = true});
        check_call(rank, (struct call){REDUCE_SCATTER, dtype, SHMCCL_AVG, 77, .is_rough = true});
        check_call(rank, (struct call){REDUCE, dtype, SHMCCL_PROD, 77, .root = 1, .is_rough = true});
    }
}

CASE(plans, other_than_ring_reduce_in_rank_order)
{
    run_on_every_route("direct", (struct team){.size = 3, .settings = SMALL_CHUNKS}, rough_sums, NULL);
    run_on_every_route("oneshot", (struct team){.size = 3, .settings = SMALL_CHUNKS}, rough_sums, NULL);
}

static void rough_16_bit_sums(struct rank *rank)
{
    for (size_t count = 3; count < 300000; count *= 45)
        check_call(rank, (struct call){ALL_REDUCE, SHMCCL_BFLOAT16, SHMCCL_SUM, count, .is_rough = true});
    check_call(rank, (struct call){REDUCE_SCATTER, SHMCCL_FLOAT16, SHMCCL_AVG, 100001, .is_rough = true});
}

CASE(plans, chosen_by_default_round_16_bit_floats_once)
{
    run_plan("auto", "auto", (struct team){.size = 3}, rough_16_bit_sums, NULL);
}

#define ROUGH_COUNT 999

/* Leaves the result in this rank's row of the argument. */
static void keep_rough_sum(struct rank *rank)
{
    float(*results)[ROUGH_COUNT] = (void *)rank->argument;
    struct call call = {ALL_REDUCE, SHMCCL_FLOAT32, SHMCCL_SUM, .is_rough = true};
    struct buffer buffer = buffer_make(rank, MEMORY_DEVICE, sizeof *results, 0);
    for (size_t index = 0; index < ROUGH_COUNT; index++)
        element_set(call.dtype, buffer.contents, index, call_input(&call, rank->size, rank->index, 0, index));
    buffer_upload(&buffer);
    CHECK_OK(shmccl_all_reduce(buffer.start, buffer.start, ROUGH_COUNT, call.dtype, call.op, rank->comm,
                               rank->stream));
    CHECK_OK(shmccl_comm_synchronize(rank->comm, rank->stream));
    buffer_download(&buffer);
    memcpy(results[rank->index], buffer.contents, buffer.bytes);
    buffer_free(&buffer);
}

CASE(plans, ring_gives_the_same_bits_on_every_rank_and_route_and_in_every_run)
{
    struct team team = {.size = 3, .settings = SMALL_CHUNKS};
    uint32_t *of_first_route = NULL;
    for (int route = 0; route < ROUTES; route++) {
        uint32_t(*results)[ROUGH_COUNT] = shared_memory(6 * sizeof *results);
        of_first_route = of_first_route ? of_first_route : results[0];
        run_plan("ring", routes[route], team, keep_rough_sum, results);
        run_plan("ring", routes[route], team, keep_rough_sum, results + 3);
        cr_assert_neq(results[0][0], 0);
        for (int row = 0; row < 6; row++)
            cr_assert_arr_eq(results[row], of_first_route, sizeof *results, "rank %d over %s", row % 3,
                             routes[route]);
    }
}
