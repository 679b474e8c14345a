#include "api/common/cases.h"
#include "api/gpu/capture.h"

#include <stdlib.h>
#include <string.h>

/* Where there are fewer real GPUs than ranks, the ranks must spin to capture. */
#define CAPTURING "shared_gpu=spin "

static void replays_of_each_collective(struct rank *rank)
{
    for (enum collective collective = 0; collective < COLLECTIVES; collective++)
        check_replays(rank, (struct call){collective, SHMCCL_FLOAT32, SHMCCL_AVG, 150, .root = rank->size / 2,
                                          .in_place = collective % 2});
}

GPU_TEST(graphs, every_collective_replays_with_new_data_between_eager_calls, "4x3090-p2p")
{
    struct team team = {.size = 3, .settings = CAPTURING SMALL_CHUNKS};
    for (int route = 0; route < ASYNCHRONOUS_ROUTES; route++)
        run_plan(algorithm_name(route % algorithm_count()), routes[route], team, replays_of_each_collective,
                 NULL);
    run_plan("direct", "memcpy", team, replays_of_each_collective, NULL);
    run_plan("auto", "auto", (struct team){.size = 1}, replays_of_each_collective, NULL);
}

static void block_launches_on_one_rank(struct rank *rank)
{
    if (rank->index == 1)
        setenv("CUDA_LAUNCH_BLOCKING", "1", 1);
}

SIMULATED_TEST(graphs, replay_between_the_gated_calls_of_blocking_launches, "2x4090")
{
    struct team team = {.size = 2, .settings = SMALL_CHUNKS, .before = block_launches_on_one_rank};
    run_plan("direct", "mapped", team, replays_of_each_collective, NULL);
}

static void replays_of_all_sizes(struct rank *rank)
{
    check_replays(rank, (struct call){ALL_REDUCE, SHMCCL_BFLOAT16, SHMCCL_SUM, .count = 3});
    check_replays(rank, (struct call){ALL_REDUCE, SHMCCL_FLOAT32, REFERENCE_SCALED_SUM, .count = 9001});
    check_replays(rank, (struct call){ALL_REDUCE, SHMCCL_INT64, SHMCCL_SUM, .count = 140000});
}

GPU_TEST(graphs, ll_scaled_and_large_calls_replay_under_the_default_plans, "2x4090")
{
    run_plan("auto", "auto", (struct team){.size = 2, .settings = CAPTURING}, replays_of_all_sizes, NULL);
}

static void replays_of_a_large_sum(struct rank *rank)
{
    check_replays(rank,
                  (struct call){ALL_REDUCE, SHMCCL_FLOAT32, SHMCCL_SUM, .count = 140001, .is_rough = true});
}

SIMULATED_TEST(graphs, large_calls_take_the_copy_engines_where_kernels_read_slowly, "4x4090-slow-reads")
{
    struct team team = {3, "log=info", .on_gpu = true};
    const char *log = ranks_run(team, replays_of_a_large_sum, NULL)->log;
    cr_assert(strstr(log, "all_reduce of 546.9 KiB: direct over memcpy"), "%s", log);
}

#define GRAPHS 2

/*
 * A graph of two calls, a graph of one and an eager call are launched without a pause, in changing order, on
 * two streams.
 */
static void graphs_and_eager_calls_back_to_back(struct rank *rank)
{
    static const size_t counts[] = {5, 333, 130, 290};
    struct trial *trials[LENGTH_OF(counts)];
    for (size_t index = 0; index < LENGTH_OF(counts); index++)
        trials[index] = trial_prepare(rank, (struct call){index == 2 ? ALL_GATHER : ALL_REDUCE, SHMCCL_INT32,
                                                          SHMCCL_SUM, .count = counts[index]});
    cudaGraphExec_t graphs[GRAPHS] = {capture_trials(rank, trials, 2), capture_trials(rank, trials + 2, 1)};
    for (size_t round = 0; round < 6; round++) {
        for (size_t index = 0; index < LENGTH_OF(counts); index++)
            trial_refill(trials[index], 10 * round + index);
        /* The last turn is on the rank's own stream, so that waiting for it waits for all. */
        for (size_t turn = round; turn < round + 4; turn++) {
            cudaStream_t stream = (turn - round) % 2 ? rank->stream : cudaStreamPerThread;
            if (turn % 3 < GRAPHS)
                CHECK_CUDA(cudaGraphLaunch(graphs[turn % 3], stream));
            else
                CHECK_OK(trial_issue(trials[3], stream));
        }
        for (size_t index = 0; index < LENGTH_OF(counts); index++)
            trial_verify(trials[index], rank->stream);
    }
    for (size_t index = 0; index < GRAPHS; index++)
        CHECK_CUDA(cudaGraphExecDestroy(graphs[index]));
    for (size_t index = 0; index < LENGTH_OF(counts); index++)
        trial_free(trials[index]);
}

GPU_TEST(graphs, several_graphs_and_eager_calls_may_be_in_flight_together, "4x3090-p2p")
{
    struct team team = {.size = 3, .settings = CAPTURING SMALL_CHUNKS};
    run_on_asynchronous_routes(team, graphs_and_eager_calls_back_to_back, NULL);
}

static void capture_and_discard(struct rank *rank)
{
    struct trial *trial = trial_prepare(rank, (struct call){BROADCAST, SHMCCL_INT8, .count = 999});
    if (rank->index == 0)
        CHECK_CUDA(cudaGraphExecDestroy(capture_trials(rank, &trial, 1)));
    trial_free(trial);
    check_each_collective(rank);
}

GPU_TEST(graphs, a_capture_that_is_never_launched_takes_no_part, "4x3090-p2p")
{
    run_on_asynchronous_routes((struct team){.size = 2, .settings = CAPTURING}, capture_and_discard, NULL);
}

GPU_TEST(graphs, gated_ranks_refuse_capture_and_carry_on, "1x4090")
{
    run_plan("auto", "auto", (struct team){2, "shared_gpu=gated", .gpu_limit = 1}, check_capture_is_refused,
             NULL);
}
