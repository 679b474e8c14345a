/* Calls are ordered on their stream, and among themselves. */
#include "api/common/cases.h"
#include "base/clock.h"

#include <cuda_runtime_api.h>

#define IN_FLIGHT 8
#define STREAMS 4

/* Each rank goes through the streams in another order, and waits for nothing until all calls are made. */
static void calls_on_several_streams(struct rank *rank)
{
    cudaStream_t streams[STREAMS] = {rank->stream, NULL, cudaStreamPerThread, NULL};
    CHECK_CUDA(cudaStreamCreate(&streams[3]));
    struct trial *trials[IN_FLIGHT];
    for (int index = 0; index < IN_FLIGHT; index++)
        trials[index] =
            trial_prepare(rank, (struct call){index % 3 ? ALL_REDUCE : ALL_TO_ALL, SHMCCL_INT32, SHMCCL_SUM,
                                              index % 2 ? 7 : 300, .seed = (uint64_t)index});
    for (int index = 0; index < IN_FLIGHT; index++)
        CHECK_OK(trial_issue(trials[index], streams[(index + rank->index) % STREAMS]));
    for (int index = 0; index < IN_FLIGHT; index++) {
        trial_verify(trials[index], streams[(index + rank->index) % STREAMS]);
        trial_free(trials[index]);
    }
    CHECK_CUDA(cudaStreamDestroy(streams[3]));
    check_usable(rank);
}

GPU_TEST(streams, one_communicator_serves_several_at_once, "4x3090-p2p")
{
    run_on_every_route("auto", (struct team){.size = 3, .settings = SMALL_CHUNKS}, calls_on_several_streams,
                       NULL);
    run_on_every_route("auto", (struct team){.size = 2, .gpu_limit = 1}, calls_on_several_streams, NULL);
}

static void hold_up(void *unused)
{
    (void)unused;
    clock_sleep(0.02);
}

/* The input is written late by earlier work, and later work moves the output away and overwrites both. */
static void work_before_and_after(struct rank *rank)
{
    const size_t bytes = 2000;
    struct buffer buffer = buffer_make(rank, MEMORY_DEVICE, 3 * bytes, 0);
    char *send = buffer.start, *recv = send + bytes, *kept = recv + bytes;
    buffer_upload(&buffer);
    CHECK_CUDA(cudaLaunchHostFunc(rank->stream, hold_up, NULL));
    CHECK_CUDA(cudaMemsetAsync(send, 1 << rank->index, bytes, rank->stream));
    CHECK_OK(shmccl_all_reduce(send, recv, bytes, SHMCCL_UINT8, SHMCCL_SUM, rank->comm, rank->stream));
    CHECK_CUDA(cudaMemcpyAsync(kept, recv, bytes, cudaMemcpyDeviceToDevice, rank->stream));
    CHECK_CUDA(cudaMemsetAsync(send, 0, 2 * bytes, rank->stream));
    CHECK_OK(shmccl_comm_synchronize(rank->comm, rank->stream));
    buffer_download(&buffer);
    for (size_t index = 0; index < buffer.bytes; index++)
        CHECK(buffer.contents[index] == (index < 2 * bytes ? 0 : (1 << rank->size) - 1), "byte %zu is %d",
              index, buffer.contents[index]);
    buffer_free(&buffer);
}

GPU_TEST(streams, a_call_runs_between_the_work_before_and_after_it, "4x3090-p2p")
{
    run_on_every_plan((struct team){.size = 3, .settings = SMALL_CHUNKS}, work_before_and_after, NULL);
    run_on_every_route("auto", (struct team){.size = 2, .gpu_limit = 1}, work_before_and_after, NULL);
}

/* Rank 1 makes its stream call only after a host call that rank 0 makes only after its stream call. */
static void host_and_stream_calls_crossed(struct rank *rank)
{
    struct rank on_host = *rank;
    on_host.device = NULL;
    on_host.stream = SHMCCL_HOST;
    struct trial *trial =
        trial_prepare(rank, (struct call){ALL_REDUCE, SHMCCL_FLOAT32, SHMCCL_MAX, .count = 500});
    if (rank->index == 0)
        CHECK_OK(trial_issue(trial, rank->stream));
    check_each_collective(&on_host);
    if (rank->index != 0)
        CHECK_OK(trial_issue(trial, rank->stream));
    trial_verify(trial, rank->stream);
    trial_free(trial);
}

GPU_TEST(streams, a_call_does_not_block_and_is_independent_of_host_calls, "4x3090-p2p")
{
    if (box_excuses_blocking())
        return;
    struct team team = {.size = 2, .settings = "shared_gpu=spin " SMALL_CHUNKS};
    run_on_asynchronous_routes(team, host_and_stream_calls_crossed, NULL);
}

static void destroy_in_flight(struct rank *rank)
{
    struct trial *trial =
        trial_prepare(rank, (struct call){ALL_REDUCE, SHMCCL_INT32, SHMCCL_SUM, .count = 999});
    CHECK_CUDA(cudaLaunchHostFunc(rank->stream, hold_up, NULL));
    CHECK_OK(trial_issue(trial, rank->stream));
    shmccl_comm_destroy(rank->comm);
    rank->comm = NULL;
    trial_verify(trial, SHMCCL_HOST);
    trial_free(trial);
}

GPU_TEST(streams, destroy_waits_for_the_calls_in_flight, "4x3090-p2p")
{
    run_on_every_route("auto", (struct team){.size = 3, .settings = SMALL_CHUNKS}, destroy_in_flight, NULL);
}

/* By their sizes these take the LL path, the kernel and the copy engines. Each sums the result before it. */
static void sums_of_sums(struct rank *rank)
{
    static const size_t counts[] = {2, 140000, 9000, 2, 140000, 140000, 2, 9000};
    const size_t most = 140000;
    struct buffer buffer = buffer_make(rank, MEMORY_DEVICE, most * sizeof(uint64_t), 0);
    for (size_t index = 0; index < most; index++)
        element_set(SHMCCL_UINT64, buffer.contents, index, hash_word(0, index));
    buffer_upload(&buffer);
    for (size_t call = 0; call < LENGTH_OF(counts); call++)
        CHECK_OK(shmccl_all_reduce(buffer.start, buffer.start, counts[call], SHMCCL_UINT64, SHMCCL_SUM,
                                   rank->comm, call % 2 ? rank->stream : cudaStreamPerThread));
    CHECK_OK(shmccl_comm_synchronize(rank->comm, rank->stream));
    buffer_download(&buffer);
    for (size_t index = 0; index < most; index++) {
        uint64_t wanted = hash_word(0, index);
        for (size_t call = 0; call < LENGTH_OF(counts); call++)
            wanted *= index < counts[call] ? (uint64_t)rank->size : 1;
        CHECK(element_get(SHMCCL_UINT64, buffer.contents, index) == wanted, "element %zu is wrong", index);
    }
    buffer_free(&buffer);
}

GPU_TEST(streams, calls_keep_their_order_across_streams_and_routes, "4x4090")
{
    run_plan("auto", "auto", (struct team){.size = 3}, sums_of_sums, NULL);
}
