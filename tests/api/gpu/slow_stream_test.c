/*
 * Runs a few calls again and again, each time with another stream of some rank delayed: the program's and the
 * library's alike. Whatever should wait for that stream, and does not, then runs too early every time. The
 * ranks are threads, so that one engine of the simulator sees all their work.
 */
#include "api/common/cases.h"
#include "api/gpu/capture.h"
#include "api/gpu/fault_sweep.h"
#include "base/clock.h"
#include "support/test_message.h"

#include <stdio.h>
#include <stdlib.h>

#define STREAMS 4
#define MOST_ITEMS 10
/* With small chunks, this many int32 use every slot twice. */
#define LONG_COUNT 400

/* A collective, or a send to the next rank on one stream with a receive from the one before on the next. */
struct item {
    struct call call;
    size_t message_bytes;
    int stream;
    bool joins_next; /* in one group */
    int graph;       /* if not 0, it is captured with its neighbours that have the same number */
};

struct scenario {
    const struct item *items;
    int count;
    bool stops_on_failure;
};

#define SCENARIO(items, ...) (&(struct scenario){items, .count = LENGTH_OF(items), __VA_ARGS__})

/*
 * A call's buffers hold its data only between a copy from the stash, enqueued before the call, and a copy
 * back, enqueued after it. Otherwise they hold junk. So the result is wrong if the call starts before the
 * stream's earlier work has ended, or still runs when the later work starts.
 */
struct stash {
    char *buffers;
    char *kept;
    size_t bytes;
    cudaStream_t stream;
};

struct prepared {
    struct trial *trial;
    struct test_message ends[2];
    struct stash stashes[2];
    int stash_count;
};

struct round {
    struct rank *rank;
    const struct item *items;
    int count;
    cudaStream_t streams[STREAMS];
    cudaEvent_t event;
    struct prepared prepared[MOST_ITEMS];
};

static void put_away(const struct stash *stash, cudaStream_t stream)
{
    CHECK_CUDA(cudaMemcpyAsync(stash->kept, stash->buffers, stash->bytes, cudaMemcpyDefault, stream));
    CHECK_CUDA(cudaMemsetAsync(stash->buffers, 0x55, stash->bytes, stream));
}

static void bring_back(const struct stash *stash, cudaStream_t stream)
{
    CHECK_CUDA(cudaMemcpyAsync(stash->buffers, stash->kept, stash->bytes, cudaMemcpyDefault, stream));
}

/* The stash covers all of the arena that was allocated after offset `start`. */
static void add_stash(struct round *round, struct prepared *prepared, size_t start, int stream)
{
    struct device *device = round->rank->device;
    size_t bytes = device->arena_used - start;
    struct stash *stash = &prepared->stashes[prepared->stash_count++];
    *stash = (struct stash){device->arena + start, device_allocate(device, MEMORY_DEVICE, bytes), bytes,
                            round->streams[stream % STREAMS]};
    put_away(stash, round->rank->stream);
}

static void prepare(struct round *round, int index, uint64_t seed)
{
    const struct rank *rank = round->rank;
    struct item item = round->items[index];
    struct prepared *prepared = &round->prepared[index];
    *prepared = (struct prepared){0};
    item.call.seed = seed * MOST_ITEMS + index;
    for (enum end end = SEND; end <= (item.message_bytes ? RECV : SEND); end++) {
        size_t start = rank->device->arena_used;
        int peer = (rank->index + (end == SEND ? 1 : rank->size - 1)) % rank->size;
        if (item.message_bytes)
            prepared->ends[end] = test_message_prepare(
                rank, (struct test_message){end, peer, item.message_bytes, .seed = item.call.seed});
        else
            prepared->trial = trial_prepare(rank, item.call);
        add_stash(round, prepared, start, item.stream + (int)end);
    }
}

static void for_each_stash(const struct round *round, int first, int last,
                           void (*action)(const struct stash *, cudaStream_t))
{
    for (const struct prepared *each = &round->prepared[first]; each <= &round->prepared[last]; each++)
        for (int index = 0; index < each->stash_count; index++)
            action(&each->stashes[index], each->stashes[index].stream);
}

/* Returns the index after the group. */
static int issue_group(struct round *round, int first)
{
    int last = first;
    while (round->items[last].joins_next)
        last++;
    for_each_stash(round, first, last, bring_back);
    CHECK_OK(shmccl_group_start());
    for (struct prepared *each = &round->prepared[first]; each <= &round->prepared[last]; each++)
        for (int index = 0; index < each->stash_count; index++)
            CHECK_OK(each->trial ? trial_issue(each->trial, each->stashes[index].stream)
                                 : test_message_issue(&each->ends[index], each->stashes[index].stream));
    CHECK_OK(shmccl_group_end());
    for_each_stash(round, first, last, put_away);
    return last + 1;
}

static void hand_over(const struct round *round, cudaStream_t from, cudaStream_t to)
{
    CHECK_CUDA(cudaEventRecord(round->event, from));
    CHECK_CUDA(cudaStreamWaitEvent(to, round->event, 0));
}

/* The capture forks from the rank's stream, and the graph is launched on that of its first item. */
static int issue_graph(struct round *round, int first)
{
    cudaStream_t origin = round->rank->stream;
    CHECK_CUDA(cudaStreamBeginCapture(origin, cudaStreamCaptureModeThreadLocal));
    for (int stream = 0; stream < STREAMS; stream++)
        hand_over(round, origin, round->streams[stream]);
    int next = first;
    while (next < round->count && round->items[next].graph == round->items[first].graph)
        next = issue_group(round, next);
    for (int stream = 0; stream < STREAMS; stream++)
        hand_over(round, round->streams[stream], origin);
    cudaGraphExec_t graph = capture_end(round->rank);
    CHECK_CUDA(cudaGraphLaunch(graph, round->streams[round->items[first].stream]));
    CHECK_CUDA(cudaGraphExecDestroy(graph));
    return next;
}

static void finish(struct round *round, struct prepared *prepared)
{
    for (int index = 0; index < prepared->stash_count; index++) {
        bring_back(&prepared->stashes[index], round->rank->stream);
        if (!prepared->trial)
            test_message_finish(&prepared->ends[index]);
        device_free(round->rank->device, MEMORY_DEVICE, prepared->stashes[index].kept);
    }
    if (prepared->trial) {
        trial_verify(prepared->trial, round->rank->stream);
        trial_free(prepared->trial);
    }
}

static void delay_stream(const struct rank *rank, int gpu, int stream)
{
    ranks_barrier();
    simulator_set("slow_gpus=%d slow_stream=%d", gpu, stream);
    if (rank->index == 0 && stream > 0)
        fprintf(stderr, "holding stream %d of GPU %d\n", stream, gpu);
    ranks_barrier();
}

static void run_round(struct round *round, int gpu, int stream)
{
    for (int index = 0; index < round->count; index++)
        prepare(round, index, (uint64_t)gpu << 8 | stream);
    CHECK_CUDA(cudaStreamSynchronize(round->rank->stream));
    delay_stream(round->rank, gpu, stream);
    for (int next = 0; next < round->count;)
        next = round->items[next].graph ? issue_graph(round, next) : issue_group(round, next);
    for (int index = 0; index < STREAMS; index++)
        CHECK_OK(shmccl_comm_synchronize(round->rank->comm, round->streams[index]));
    delay_stream(round->rank, 0, 0);
    for (int index = 0; index < round->count; index++)
        finish(round, &round->prepared[index]);
}

static void with_each_stream_delayed(struct rank *rank)
{
    const struct scenario *scenario = rank->argument;
    struct round round = {.rank = rank, .items = scenario->items, .count = scenario->count};
    for (int index = 0; index < STREAMS; index++)
        CHECK_CUDA(cudaStreamCreateWithFlags(&round.streams[index], cudaStreamNonBlocking));
    CHECK_CUDA(cudaEventCreateWithFlags(&round.event, cudaEventDisableTiming));
    run_round(&round, 0, 0);
    int gpus = device_count();
    int64_t streams = simulator_count("streams") / gpus;
    for (int gpu = 0; gpu < gpus; gpu++)
        for (int stream = 2; stream <= streams; stream++) /* the first is the rank's own, which is idle */
            run_round(&round, gpu, stream);
}

/* Each test's box has as many GPUs as it has ranks, or one. */
static void run_scenario(int size, const char *algorithm, const char *route, const struct scenario *scenario)
{
    const char *settings = scenario->stops_on_failure ? SMALL_CHUNKS " on_failure=stop" : SMALL_CHUNKS;
    struct team team = {size, settings, .as_threads = true};
    run_without_fallback(algorithm, route, team, with_each_stream_delayed, scenario);
}

#define CALL_OF(collective, count, ...)                          \
    {                                                            \
        collective, SHMCCL_INT32, SHMCCL_SUM, count, __VA_ARGS__ \
    }

static const struct item reductions[] = {
    {.call = CALL_OF(ALL_REDUCE, 2 * LONG_COUNT, .in_place = true)},
    {.call = CALL_OF(REDUCE, LONG_COUNT, .root = 1)},
};

SIMULATED_TEST(slow_stream, spoils_no_reduction_on_the_copy_engines, "2x4090")
{
    run_scenario(2, "oneshot", "memcpy", SCENARIO(reductions));
    run_scenario(2, "direct", "memcpy", SCENARIO(reductions));
    run_scenario(2, "direct", "mixed", SCENARIO(reductions));
}

static const struct item relays[] = {
    {.call = CALL_OF(REDUCE_SCATTER, LONG_COUNT / 2, .in_place = true)},
    {.call = CALL_OF(BROADCAST, 100, .root = 0)},
};

SIMULATED_TEST(slow_stream, spoils_nothing_that_a_ring_passes_on, "4x4090 --set gpus=3")
{
    run_scenario(3, "ring", "memcpy", SCENARIO(relays));
}

static const struct item copies[] = {
    {.call = CALL_OF(ALL_TO_ALL, LONG_COUNT, .in_place = true)},
    {.call = CALL_OF(SCATTER, LONG_COUNT, .root = 0)},
    {.call = CALL_OF(GATHER, 10, .root = 0)},
};

SIMULATED_TEST(slow_stream, spoils_no_copy_on_the_copy_engines, "2x4090")
{
    run_scenario(2, "direct", "memcpy", SCENARIO(copies));
}

SIMULATED_TEST(slow_stream, spoils_no_copy_whose_waits_are_on_the_host, "2x4090 --set stream_operations=off")
{
    run_scenario(2, "direct", "memcpy", SCENARIO(copies));
}

SIMULATED_TEST(slow_stream, spoils_no_sum_on_the_cpu, "2x4090")
{
    run_scenario(2, "cpu", "memcpy", SCENARIO(reductions));
}

/* These have more moves than the route has buffers. */
static const struct item long_calls[] = {
    {.call = CALL_OF(ALL_REDUCE, 4 * LONG_COUNT, .in_place = true)},
    {.call = CALL_OF(BROADCAST, 2 * LONG_COUNT, .root = 1)},
};

SIMULATED_TEST(slow_stream, spoils_no_call_on_the_staged_route, "2x4090")
{
    run_scenario(2, "direct", "staged", SCENARIO(long_calls));
}

/* Each call is on another stream than the one before. */
static const struct item chained[] = {
    {.call = CALL_OF(ALL_REDUCE, 70, .in_place = true), .stream = 0},
    {.message_bytes = 6 * 256 + 1, .stream = 1},
    {.call = CALL_OF(ALL_GATHER, 3, .root = 0), .stream = 0},
    {.message_bytes = 5, .stream = 1, .joins_next = true},
    {.call = CALL_OF(BROADCAST, 9, .root = 1), .stream = 0},
    {.call = CALL_OF(ALL_REDUCE, 1, .root = 0), .stream = 2},
    {.message_bytes = 7, .stream = 0},
    {.message_bytes = 8, .stream = 2},
};

SIMULATED_TEST(slow_stream, does_not_reorder_calls_messages_and_groups, "4x3090-p2p --set gpus=2")
{
    run_scenario(2, "auto", "p2p", SCENARIO(chained, .stops_on_failure = true));
    run_scenario(2, "auto", "memcpy", SCENARIO(chained));
}

SIMULATED_TEST(slow_stream, does_not_reorder_the_calls_of_the_staged_route, "2x4090")
{
    run_scenario(2, "auto", "staged", SCENARIO(chained));
}

SIMULATED_TEST(slow_stream, does_not_reorder_the_calls_of_gated_ranks, "1x4090")
{
    run_scenario(2, "auto", "mapped", SCENARIO(chained));
}

static const struct item captured[] = {
    {.call = CALL_OF(ALL_REDUCE, 2, .root = 0), .stream = 2},
    {.call = CALL_OF(ALL_REDUCE, 3, .root = 0), .stream = 0, .graph = 1},
    {.call = CALL_OF(ALL_GATHER, 4, .root = 0), .stream = 1, .graph = 1},
    {.call = CALL_OF(ALL_REDUCE, 5, .root = 0), .stream = 2},
    {.message_bytes = 6, .stream = 0, .joins_next = true, .graph = 2},
    {.call = CALL_OF(BROADCAST, 7, .root = 1), .stream = 1, .graph = 2},
    {.message_bytes = 8, .stream = 2, .graph = 2},
    {.call = CALL_OF(ALL_REDUCE, 9, .root = 0), .stream = 1},
    {.message_bytes = 10, .stream = 3},
};

SIMULATED_TEST(slow_stream, does_not_reorder_graphs_and_eager_calls, "2x4090")
{
    run_scenario(2, "auto", "mapped", SCENARIO(captured));
    run_scenario(2, "auto", "memcpy", SCENARIO(captured));
}

/* The root's eager call may end while its peer's copy streams still read the slots. */
static const struct item replayed_after_copies[] = {
    {.call = CALL_OF(BROADCAST, LONG_COUNT, .root = 0)},
    {.call = CALL_OF(BROADCAST, LONG_COUNT, .root = 0), .graph = 1},
};

SIMULATED_TEST(slow_stream, does_not_let_a_replay_overwrite_slots_that_are_being_read, "2x4090")
{
    run_scenario(2, "direct", "memcpy", SCENARIO(replayed_after_copies));
}

/*
 * Rank 1's blocking launches gate both ranks. Rank 0's do not block, so its replay is still delayed at its
 * next call.
 */
static void delay_one_rank_and_block_the_other(struct rank *rank)
{
    if (rank->index == 1)
        setenv("CUDA_LAUNCH_BLOCKING", "1", 1);
    else
        simulator_set("slow_stream=1");
}

/*
 * If rank 0's host code used the channels' counters from before the replay, it would launch a kernel that
 * spins for the peer.
 */
static void replay_and_call_again(struct rank *rank)
{
    struct trial *trial = trial_prepare(rank, (struct call)CALL_OF(ALL_REDUCE, 100, .root = 0));
    cudaGraphExec_t graph = capture_trials(rank, &trial, 1);
    CHECK_CUDA(cudaGraphLaunch(graph, rank->stream));
    if (rank->index == 1) {
        CHECK_CUDA(cudaStreamSynchronize(rank->stream));
        clock_sleep(0.1);
        /* Rank 0's replay may be slow to end, but a kernel that spins for this rank never does. */
        for (int tries = 0;; tries++) {
            int64_t polled = simulator_count("bytes_polled");
            clock_sleep(0.2);
            if (simulator_count("bytes_polled") - polled < 256)
                break;
            CHECK(tries < 100, "a kernel of rank 0 is spinning");
        }
    }
    CHECK_OK(trial_issue(trial, rank->stream));
    trial_verify(trial, rank->stream);
    CHECK_CUDA(cudaGraphExecDestroy(graph));
    trial_free(trial);
}

SIMULATED_TEST(slow_stream, does_not_let_a_gated_call_run_ahead_of_a_replay,
               "2x4090 --set permute_ordinals=off")
{
    struct team team = {2, SMALL_CHUNKS, .before = delay_one_rank_and_block_the_other};
    run_without_fallback("direct", "mapped", team, replay_and_call_again, NULL);
}

/* ---- Set-up. The rank's own stream is the oldest, and attach works on the next five ---- */

#define LAST_STREAM 6

static void delay_from_the_start(struct rank *rank)
{
    simulator_set("slow_stream=%d", *(const int *)rank->argument);
}

SIMULATED_TEST(slow_stream, fails_no_proof_of_an_attach, "4x3090-p2p")
{
    struct team team = {2, SMALL_CHUNKS, .as_threads = true, .before = delay_from_the_start};
    for (int stream = 2; stream <= LAST_STREAM; stream++)
        run_without_fallback("auto", "p2p", team, check_usable, &stream);
}

/* A rank that is alone has no peer to sleep for, which would let the delayed stream run. */

static void check_all_work_has_ended(const char *moment, int stream, int step)
{
    CHECK(simulator_count("pending") == 0,
          "with stream %d held and call %d failing, work is pending after %s", stream, step, moment);
}

/* Returns whether the attach got as far as the step that fails. */
static bool attach_alone(struct rank *rank, int stream, int step)
{
    shmccl_comm *comm;
    CHECK_OK(shmccl_comm_init(rank->job, 0, 1, rank->config, &comm));
    simulator_set("slow_stream=%d fail_call_name=cudaStreamSynchronize fail_call=%d", stream, step);
    shmccl_comm_attach_device(comm, rank->device->ordinal);
    bool was_reached = simulator_count("calls") >= step;
    check_all_work_has_ended("attach", stream, step);
    simulator_set("slow_stream=0 fail_call_name= fail_call=0");
    shmccl_comm_destroy(comm);
    return was_reached;
}

static void attach_and_fail_at_each_wait(struct rank *rank)
{
    for (int stream = 2; stream <= LAST_STREAM; stream++)
        for (int step = 1; attach_alone(rank, stream, step); step++)
            continue;
}

static void run_alone(const char *route, rank_function *body)
{
    run_plan("direct", route,
             (struct team){.size = 1, .settings = "log=off memory=1M " SMALL_CHUNKS, .without_comm = true},
             body, NULL);
}

SIMULATED_TEST(slow_stream, has_no_work_left_after_an_attach_that_works_or_fails, "1x4090")
{
    run_alone("auto", attach_and_fail_at_each_wait);
}

/* A call that fails halfway has already enqueued work on the caller's buffers. */
static bool call_alone(struct rank *rank, int stream, int step)
{
    CHECK_OK(shmccl_comm_init_all(1, &rank->device->ordinal, rank->config, &rank->comm));
    struct trial *trial = trial_prepare(rank, (struct call){ALL_GATHER, SHMCCL_INT8, .count = 1000});
    simulator_set("slow_stream=%d fail_call=%d", stream, step);
    trial_issue(trial, rank->stream);
    bool was_reached = simulator_count("calls") >= step;
    simulator_set("fail_call=0");
    if (stream > 1)
        CHECK_CUDA(cudaStreamSynchronize(rank->stream));
    else
        shmccl_comm_destroy(rank->comm);
    check_all_work_has_ended(stream > 1 ? "a wait for the stream" : "destroy", stream, step);
    simulator_set("slow_stream=0");
    if (stream > 1)
        shmccl_comm_destroy(rank->comm);
    rank->comm = NULL;
    trial_free(trial);
    return was_reached;
}

static void call_and_fail_at_each_step(struct rank *rank)
{
    for (int stream = 1; stream < LAST_STREAM; stream++)
        for (int step = 1; call_alone(rank, stream, step); step++)
            continue;
}

SIMULATED_TEST(slow_stream, has_no_work_left_behind_a_call_that_works_or_fails, "1x4090")
{
    run_alone("memcpy", call_and_fail_at_each_step);
    run_alone("staged", call_and_fail_at_each_step);
}
