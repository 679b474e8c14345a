/* The lean and the general form of each kernel give the same bits, at every length and alignment. */
#include "api/common/cases.h"

static const shmccl_dtype floats[] = {SHMCCL_FLOAT32, SHMCCL_FLOAT16, SHMCCL_BFLOAT16};

/* Only buffers that start on 16 bytes take the lean form, whatever their length. */
static void ragged_sums(struct rank *rank)
{
    static const size_t counts[] = {1, 7, 8, 9, 531, 2051};
    for (size_t index = 0; index < LENGTH_OF(floats) * LENGTH_OF(counts); index++) {
        size_t count = counts[index / LENGTH_OF(floats)];
        struct call call = {
            ALL_REDUCE,      floats[index % LENGTH_OF(floats)], index % 2 ? SHMCCL_AVG : SHMCCL_SUM,
            count,           .in_place = index % 4 < 2,         .seed = index,
            .is_rough = true};
        check_call(rank, call);
        call.collective = REDUCE_SCATTER;
        check_call(rank, call);
        /* The ranks need not agree on the form. */
        call.collective = ALL_REDUCE;
        call.recv_shift = rank->index % 2;
        check_call(rank, call);
    }
}

GPU_TEST(kernels, sum_floats_of_any_length_in_rank_order, "4x3090-p2p")
{
    for (int route = 0; route < ASYNCHRONOUS_ROUTES; route++)
        run_plan("direct", routes[route], (struct team){.size = 3}, ragged_sums, NULL);
    run_plan("auto", "mapped", (struct team){.size = 3}, ragged_sums, NULL);
}

static void small_calls(struct rank *rank)
{
    for (enum collective collective = 0; collective < ALL_GATHER_V; collective++)
        for (size_t count = 0; count < 100; count = 9 * count + 1)
            check_call(rank, (struct call){collective, count % 2 ? SHMCCL_BFLOAT16 : SHMCCL_INT16, SHMCCL_SUM,
                                           count, .root = rank->size - 2, .in_place = collective % 2,
                                           .is_rough = true});
}

/* A thread has eight loads in flight, and these have more sources than that. */
SIMULATED_TEST(kernels, serve_more_ranks_than_one_trip_reads, "8x4090 --set gpus=10")
{
    expect_plan(run_plan("auto", "mapped", (struct team){10, .settings = "log=info"}, small_calls, NULL),
                "all_to_all", "oneshot over mapped");
    run_plan("direct", "mapped", (struct team){.size = 10}, small_calls, NULL);
}

static void sums_in_pairs(struct rank *rank)
{
    for (size_t count = 0; count < 5000; count = 7 * count + 1) {
        check_call(rank, (struct call){ALL_REDUCE, SHMCCL_FLOAT32, SHMCCL_AVG, count, .in_place = count % 2});
        check_call(rank, (struct call){ALL_REDUCE, SHMCCL_INT8, SHMCCL_MAX, count, .recv_shift = 1});
    }
}

SIMULATED_TEST(kernels, reduce_within_nvlink_pairs_first, "4x3090-nvlink")
{
    struct team team = {4, .settings = "log=info " SMALL_CHUNKS};
    expect_plan(run_plan("pairs", "auto", team, sums_in_pairs, NULL), "all_reduce", "pairs over p2p");
    expect_plan(run_plan("relay", "auto", team, sums_in_pairs, NULL), "all_reduce", "relay over p2p");
    for (int route = 1; route < ROUTES; route++)
        run_plan(route % 2 ? "pairs" : "relay", routes[route], team, sums_in_pairs, NULL);
}

static void large_rough_halves(struct rank *rank)
{
    check_call(rank, (struct call){ALL_REDUCE, SHMCCL_BFLOAT16, SHMCCL_SUM, 600001, .is_rough = true});
}

SIMULATED_TEST(kernels, round_halves_once_between_nvlink_pairs, "4x3090-nvlink")
{
    struct team team = {4, "log=info", .on_gpu = true};
    expect_plan(ranks_run(team, large_rough_halves, NULL), "all_reduce", "relay over p2p");
}
