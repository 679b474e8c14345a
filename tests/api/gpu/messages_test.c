/* What only stream messages have: routes, graphs, streams, and the ways in which CUDA can be unhelpful. */
#include "api/common/cases.h"
#include "api/gpu/capture.h"
#include "base/clock.h"
#include "sim/gpusim.h"
#include "support/test_message.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define LARGE (20 * KIB + 3) /* more than a connection's slots hold, with small chunks */

static const struct team two = {.size = 2, .settings = SMALL_CHUNKS};
/* These can capture even if they share a GPU. */
static const struct team two_spinning = {.size = 2, .settings = SMALL_CHUNKS " shared_gpu=spin"};

/* A send to the next rank, and a receive from the previous one. */
static void prepare_ring(const struct rank *rank, struct test_message like, struct test_message *messages)
{
    for (like.end = SEND; like.end <= RECV; like.end++) {
        like.peer = (rank->index + (like.end == SEND ? 1 : rank->size - 1)) % rank->size;
        messages[like.end] = test_message_prepare(rank, like);
    }
}

static void pass_around(struct rank *rank)
{
    struct test_message messages[2];
    prepare_ring(rank, (struct test_message){.count = LARGE, .seed = 99}, messages);
    check_message_group(messages, 2);
}

/* ---- Routes ---- */

static int64_t count_of(const struct rank *rank, const char *name)
{
    gpusim_count_function *count = (gpusim_count_function *)dlsym(RTLD_DEFAULT, "gpusim_count");
    return count(name, rank->device->ordinal);
}

/* The argument has each rank's route to the next, by its first letter: p2p, kernel or copies. */
static void count_traffic(struct rank *rank)
{
    const char route = ((const char *)rank->argument)[rank->index];
    struct test_message messages[2];
    prepare_ring(rank, (struct test_message){.count = 600 * KIB}, messages);
    int64_t direct = count_of(rank, "peer_bytes_written");
    int64_t up = count_of(rank, "bytes_up");
    int64_t launches = count_of(rank, "launches");
    CHECK_OK(shmccl_group_start());
    for (int index = 0; index < 2; index++)
        CHECK_OK(test_message_issue(&messages[index], rank->stream));
    CHECK_OK(shmccl_group_end());
    CHECK_OK(shmccl_comm_synchronize(rank->comm, rank->stream));
    direct = count_of(rank, "peer_bytes_written") - direct;
    up = count_of(rank, "bytes_up") - up;
    launches = count_of(rank, "launches") - launches;
    /* Each chunk of 30 KiB or more is followed by a flag of 8 bytes. */
    int64_t flags = direct - 600 * 1024;
    CHECK(route == 'p' ? flags > 0 && flags <= 160 : direct == 0, "%ld bytes went over P2P", direct);
    CHECK(up / (100 * 1024) == (route == 'p' ? 0 : 6), "%ld bytes went to the host", up);
    CHECK(launches == (route == 'c' ? 0 : 1) || box_excuses_extra_launches(), "the group took %ld launches",
          launches);
    for (int index = 0; index < 2; index++)
        test_message_finish(&messages[index]);
}

SIMULATED_TEST(stream_messages, take_p2p_pair_by_pair_or_the_forced_route, "4x3090-nvlink")
{
    run_plan("auto", "auto", (struct team){.size = 4}, count_traffic, "pkpk");
    run_plan("auto", "mapped", (struct team){.size = 2}, count_traffic, "kk");
    run_plan("auto", "memcpy", (struct team){.size = 2}, count_traffic, "cc");
}

static void use_every_memory(struct rank *rank)
{
    for (enum memory memory = 0; memory < MEMORY_KINDS; memory++) {
        struct test_message messages[2];
        prepare_ring(rank, (struct test_message){.count = 3001, .shift = 1, .memory = memory}, messages);
        ranks_barrier();
        check_message_group(messages, 2);
    }
}

GPU_TEST(stream_messages, take_any_memory_that_the_gpu_can_address, "4x3090-p2p")
{
    run_on_every_route("auto", two, use_every_memory, NULL);
}

/* ---- Graphs ---- */

/* One group of the messages, and of the trial if there is one. */
static void issue_group(struct rank *rank, struct test_message *messages, int count, struct trial *trial)
{
    CHECK_OK(shmccl_group_start());
    if (trial)
        CHECK_OK(trial_issue(trial, rank->stream));
    for (int index = 0; index < count; index++)
        CHECK_OK(test_message_issue(&messages[index], rank->stream));
    CHECK_OK(shmccl_group_end());
}

static cudaGraphExec_t capture_group(struct rank *rank, struct test_message *messages, int count,
                                     struct trial *trial)
{
    CHECK_CUDA(cudaStreamBeginCapture(rank->stream, cudaStreamCaptureModeGlobal));
    issue_group(rank, messages, count, trial);
    return capture_end(rank);
}

/* With a collective all ranks replay. Without one, rank 1 matches the replays with eager calls. */
static void replay_group(struct rank *rank, int count, size_t bytes, struct trial *trial)
{
    struct test_message *messages = calloc(count, sizeof *messages);
    for (int index = 0; index < count; index += 2)
        prepare_ring(rank, (struct test_message){.count = bytes + index}, &messages[index]);
    cudaGraphExec_t graph = capture_group(rank, messages, count, trial);
    for (int replay = 0; replay < 3; replay++) {
        for (int index = 0; index < count; index++)
            test_message_refill(&messages[index], replay * count + index / 2);
        if (trial)
            trial_refill(trial, replay);
        if (trial || rank->index == 0)
            CHECK_CUDA(cudaGraphLaunch(graph, rank->stream));
        else
            issue_group(rank, messages, count, NULL);
        for (int index = 0; index < count; index++)
            test_message_verify(&messages[index]);
        if (trial)
            trial_verify(trial, rank->stream);
        if (replay == 1)
            pass_around(rank);
    }
    CHECK_CUDA(cudaGraphExecDestroy(graph));
    for (int index = 0; index < count; index++)
        test_message_finish(&messages[index]);
    free(messages);
}

static void replay_groups(struct rank *rank)
{
    struct trial *trial =
        trial_prepare(rank, (struct call){ALL_REDUCE, SHMCCL_INT32, SHMCCL_SUM, .count = 301});
    replay_group(rank, 2, LARGE, trial);
    trial_free(trial);
    replay_group(rank, 2, LARGE, NULL);
    replay_group(rank, 100, 200, NULL);
}

GPU_TEST(stream_messages, replay_with_new_data_between_eager_calls, "4x3090-p2p")
{
    run_on_asynchronous_routes(two_spinning, replay_groups, NULL);
}

static void capture_one_of_two(struct rank *rank)
{
    cudaStream_t other;
    struct test_message messages[2];
    prepare_ring(rank, (struct test_message){.count = 10}, messages);
    CHECK_CUDA(cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking));
    CHECK_CUDA(cudaStreamBeginCapture(rank->stream, cudaStreamCaptureModeRelaxed));
    CHECK_OK(shmccl_group_start());
    CHECK_OK(test_message_issue(&messages[0], other));
    CHECK_ERROR(test_message_issue(&messages[1], rank->stream), SHMCCL_ERR_UNSUPPORTED, "captured");
    CHECK_ERROR(shmccl_group_end(), SHMCCL_ERR_UNSUPPORTED, "none of the group's calls ran");
    CHECK_CUDA(cudaGraphExecDestroy(capture_end(rank)));
    CHECK_CUDA(cudaStreamDestroy(other));
    check_message_group(messages, 2);
}

GPU_TEST(stream_messages, refuse_a_capture_of_half_a_group_or_of_gated_ranks, "2x4090")
{
    run_plan("auto", "auto", two_spinning, capture_one_of_two, NULL);
    run_plan("auto", "auto", (struct team){2, "shared_gpu=gated", .gpu_limit = 1}, capture_one_of_two, NULL);
}

/* ---- Streams and groups ---- */

/* Rank 1 passes on what it received, with nothing but the communicator to order its two streams. */
static void use_two_streams(struct rank *rank)
{
    cudaStream_t other;
    struct test_message messages[2];
    CHECK_CUDA(cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking));
    prepare_ring(rank, (struct test_message){.count = LARGE}, messages);
    char *received = messages[RECV].buffer.start;
    if (rank->index == 0) {
        clock_sleep(0.05);
        CHECK_OK(shmccl_group_start());
        CHECK_OK(test_message_issue(&messages[SEND], other));
        CHECK_OK(test_message_issue(&messages[RECV], rank->stream));
        CHECK_OK(shmccl_group_end());
    } else {
        CHECK_OK(test_message_issue(&messages[RECV], other));
        CHECK_OK(shmccl_send(received, LARGE, SHMCCL_INT8, 0, rank->comm, rank->stream));
    }
    CHECK_OK(shmccl_comm_synchronize(rank->comm, rank->stream));
    buffer_download(&messages[RECV].buffer);
    CHECK(rank->index == 1 ||
              memcmp(messages[RECV].buffer.contents, messages[SEND].buffer.contents, LARGE) == 0,
          "what came back is not what was sent");
    CHECK_CUDA(cudaStreamDestroy(other));
    test_message_finish(&messages[SEND]);
    buffer_free(&messages[RECV].buffer);
}

GPU_TEST(stream_messages, keep_their_order_across_streams, "4x3090-p2p")
{
    if (!box_excuses_unlike_groups())
        run_on_every_route("auto", two, use_two_streams, NULL);
}

static void return_before_the_peer(struct rank *rank)
{
    struct test_message message = test_message_prepare(
        rank, (struct test_message){rank->index ? RECV : SEND, !rank->index, .count = LARGE});
    if (rank->index == 0)
        CHECK_OK(test_message_issue(&message, rank->stream));
    CHECK_OK(shmccl_barrier(rank->comm));
    if (rank->index == 1)
        CHECK_OK(test_message_issue(&message, rank->stream));
    test_message_finish(&message);
}

SIMULATED_TEST(stream_messages, do_not_block_the_caller, "2x4090")
{
    if (!box_excuses(BLOCKING_LAUNCHES, "every launch blocks") &&
        !box_excuses(WATCHDOGS, "on a display's card, a message waits for its peer on the host"))
        run_plan("auto", "auto", two, return_before_the_peer, NULL);
}

/* Rank 1 makes its calls one by one, and all receives first, so no part of rank 0's group could run alone. */
static void send_many(struct rank *rank)
{
    enum {
        EACH = 60
    };
    struct test_message messages[2 * EACH];
    for (int index = 0; index < EACH; index++)
        prepare_ring(rank, (struct test_message){.count = 10 * index, index}, &messages[2 * index]);
    if (rank->index == 0)
        issue_group(rank, messages, 2 * EACH, NULL);
    for (int index = 0; index < 2 * EACH && rank->index == 1; index++)
        CHECK_OK(
            test_message_issue(&messages[index % EACH * 2 + (index < EACH ? RECV : SEND)], rank->stream));
    for (int index = 0; index < 2 * EACH; index++)
        test_message_finish(&messages[index]);

    CHECK_OK(shmccl_group_start());
    for (int index = 0; index < 4096; index++)
        CHECK_OK(shmccl_send(NULL, 0, SHMCCL_INT8, 0, rank->comm, rank->stream));
    CHECK_ERROR(shmccl_send(NULL, 0, SHMCCL_INT8, 0, rank->comm, rank->stream), SHMCCL_ERR_UNSUPPORTED,
                "at most 4096");
    CHECK_ERROR(shmccl_group_end(), SHMCCL_ERR_UNSUPPORTED, "at most 4096");
    pass_around(rank);
}

GPU_TEST(stream_messages, of_a_long_group_run_together_up_to_a_limit, "2x4090")
{
    if (!box_excuses_unlike_groups())
        run_plan("auto", "auto", two, send_many, NULL);
    run_plan("auto", "auto", (struct team){.size = 2, .settings = SMALL_CHUNKS, .gpu_limit = 1}, send_many,
             NULL);
}

/* ---- Hostile boxes ---- */

static void come_late(struct rank *rank)
{
    for (int late = 0; late < 2; late++) {
        if (rank->index == late)
            clock_sleep(1.2);
        pass_around(rank);
    }
}

/*
 * A simulated poll takes a millisecond, so the blocks must be resident together to reach their poll limits
 * before the watchdog fires.
 */
SIMULATED_TEST(stream_messages, wait_for_a_late_peer_without_a_watchdog_kill,
               "2x4090-desktop --set watchdog_ms=600 --set resident_blocks=8")
{
    run_plan("auto", "auto", two, come_late, NULL);
}

static void run_beside_a_collective(struct rank *rank)
{
    struct trial *trial =
        trial_prepare(rank, (struct call){ALL_REDUCE, SHMCCL_INT32, SHMCCL_SUM, .count = 301});
    struct test_message messages[2];
    prepare_ring(rank, (struct test_message){.count = LARGE}, messages);
    issue_group(rank, messages, 2, trial);
    trial_verify(trial, rank->stream);
    trial_free(trial);
    for (int index = 0; index < 2; index++)
        test_message_finish(&messages[index]);
    pass_around(rank);
}

static void run_hostile(void)
{
    run_on_every_route("auto", (struct team){.size = 2, .settings = SMALL_CHUNKS}, run_beside_a_collective,
                       NULL);
    run_plan("auto", "auto",
             (struct team){.size = 3, .settings = SMALL_CHUNKS, .as_threads = true, .gpu_limit = 1},
             run_beside_a_collective, NULL);
}

SIMULATED_TEST(stream_messages, finish_where_blocks_and_streams_take_turns,
               "4x3090-p2p --set resident_blocks=1 --set queues=1 --set queue_depth=2")
{
    run_hostile();
}

SIMULATED_TEST(stream_messages, finish_where_launches_block_or_start_late,
               "4x3090-p2p --set blocking_launches=on --set blocking_first_launch=on --set start_delay_ms=2")
{
    run_hostile();
}

SIMULATED_TEST(stream_messages, finish_without_ipc_or_stream_operations, "2x4090-wsl")
{
    run_hostile();
}
