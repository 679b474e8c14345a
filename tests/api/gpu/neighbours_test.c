/* A communicator does not disturb the other communicators, streams and devices of its process. */
#include "api/common/cases.h"

#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>
#include <pthread.h>
#include <string.h>

static shmccl_comm *attach_a_copy(const struct rank *rank)
{
    shmccl_comm *copy;
    CHECK_OK(shmccl_comm_split(rank->comm, 0, 0, NULL, &copy));
    CHECK_OK(shmccl_comm_attach_device(copy, rank->device->ordinal));
    return copy;
}

static void destroys_while_a_peer_spins(struct rank *rank)
{
    shmccl_comm *copy = attach_a_copy(rank);
    struct trial *trial =
        trial_prepare(rank, (struct call){ALL_REDUCE, SHMCCL_INT32, SHMCCL_SUM, .count = 9});
    if (rank->index == 1)
        ranks_barrier();
    shmccl_comm_destroy(copy);
    CHECK_OK(trial_issue(trial, rank->stream));
    if (rank->index == 0)
        ranks_barrier();
    trial_verify(trial, rank->stream);
    trial_free(trial);
}

SIMULATED_TEST(neighbours, may_spin_while_a_thread_rank_destroys, "4x3090-p2p --set blocking_memory_calls=on")
{
    if (box_excuses(BLOCKING_LAUNCHES, "every launch blocks"))
        return;
    struct team team = {.size = 2, .settings = "timeout=20", .on_gpu = true, .as_threads = true};
    ranks_run(team, destroys_while_a_peer_spins, NULL);
}

#define COUNT 3000

static void sums_twice_in_one_group(struct rank *rank)
{
    shmccl_comm *copy = attach_a_copy(rank);
    struct buffer buffer = buffer_make(rank, MEMORY_DEVICE, COUNT * sizeof(int32_t), 0);
    int32_t *values = (int32_t *)buffer.contents;
    for (int index = 0; index < COUNT; index++)
        values[index] = index + rank->index;
    buffer_upload(&buffer);
    CHECK_OK(shmccl_group_start());
    CHECK_OK(shmccl_all_reduce(buffer.start, buffer.start, COUNT, SHMCCL_INT32, SHMCCL_SUM, rank->comm,
                               rank->stream));
    CHECK_OK(
        shmccl_all_reduce(buffer.start, buffer.start, COUNT, SHMCCL_INT32, SHMCCL_PROD, copy, rank->stream));
    CHECK_OK(shmccl_group_end());
    CHECK_OK(shmccl_comm_synchronize(copy, rank->stream));
    buffer_download(&buffer);
    for (int index = 0; index < COUNT; index++)
        CHECK(values[index] == (2 * index + 1) * (2 * index + 1), "element %d is %d", index, values[index]);
    buffer_free(&buffer);
    shmccl_comm_destroy(copy);
}

GPU_TEST(neighbours, on_one_stream_keep_their_order_in_a_group, "4x3090-p2p")
{
    for (int gpus = 1; gpus <= 2; gpus++)
        run_on_every_route("auto", (struct team){.size = 2, .settings = SMALL_CHUNKS, .gpu_limit = gpus},
                           sums_twice_in_one_group, NULL);
}

static void finds_peer_access_off(struct rank *rank)
{
    cudaError_t error = cudaDeviceDisablePeerAccess(1 - rank->device->ordinal);
    CHECK(error == cudaErrorPeerAccessNotEnabled, "it gave %s", cudaGetErrorName(error));
    (void)cudaGetLastError();
}

SIMULATED_TEST(neighbours, are_not_left_with_a_broken_link_enabled, "2x4090-broken-p2p")
{
    ranks_run((struct team){.size = 2, .on_gpu = true, .as_threads = true}, finds_peer_access_off, NULL);
}

static void *call_from_a_new_thread(void *argument)
{
    struct rank *rank = argument;
    CHECK_OK(shmccl_all_reduce(NULL, NULL, 0, SHMCCL_INT8, SHMCCL_SUM, rank->comm, rank->stream));
    CHECK_OK(shmccl_comm_synchronize(rank->comm, rank->stream));
    void *get_context;
    CUcontext context;
    int device;
    CHECK_CUDA(cudaGetDriverEntryPointByVersion("cuCtxGetCurrent", &get_context, 4000, 0, NULL));
    CHECK(((PFN_cuCtxGetCurrent_v4000)get_context)(&context) == CUDA_SUCCESS, "cuCtxGetCurrent failed");
    CHECK_CUDA(cudaGetDevice(&device));
    CHECK(device == 0 && (rank->index == 0 || !context), "the thread is left on device %d with a context",
          device);
    return NULL;
}

static void calls_without_setting_a_device(struct rank *rank)
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, call_from_a_new_thread, rank) == 0, "cannot start a thread");
    pthread_join(thread, NULL);
}

SIMULATED_TEST(neighbours, get_no_context_on_the_first_gpu_from_a_new_thread, "2x4090")
{
    ranks_run((struct team){.size = 2, .on_gpu = true}, calls_without_setting_a_device, NULL);
}

static void one_large_all_reduce(struct rank *rank)
{
    check_call(rank, (struct call){ALL_REDUCE, SHMCCL_INT64, SHMCCL_SUM, .count = 140000});
}

SIMULATED_TEST(neighbours, that_leave_little_shared_memory_cause_a_warning_and_no_small_copies, "2x4090")
{
    struct team team = {.size = 2, .settings = "memory=2M log=info", .on_gpu = true};
    const struct outcome *outcome = ranks_run(team, one_large_all_reduce, NULL);
    cr_assert_not_null(strstr(outcome->log, "--shm-size"), "%s", outcome->log);
    cr_assert_null(strstr(outcome->log, "over memcpy"), "%s", outcome->log);
}
