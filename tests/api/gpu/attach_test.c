/* Attaching a device, and what the library leaves alone in the caller's CUDA state. */
#include "api/common/cases.h"

#include <cuda_runtime_api.h>

static void join(struct rank *rank)
{
    CHECK_OK(shmccl_comm_init(rank->job, rank->index, rank->size, rank->config, &rank->comm));
}

static void expect_state(int device, cudaError_t error, const char *after)
{
    int current = -1;
    CHECK_CUDA(cudaGetDevice(&current));
    CHECK(current == device, "after %s the current device is %d, not %d", after, current, device);
    CHECK(cudaPeekAtLastError() == error, "after %s the last error is %s, not %s", after,
          cudaGetErrorName(cudaPeekAtLastError()), cudaGetErrorName(error));
}

/* The argument says whether the caller has an error of its own that it has yet to fetch. */
static void whole_life_from_another_device(struct rank *rank)
{
    const bool *has_error = rank->argument;
    int other = (rank->device->ordinal + 1) % device_count();
    CHECK_CUDA(cudaSetDevice(other));
    cudaError_t error = *has_error ? cudaSetDevice(-1) : cudaSuccess;
    CHECK(*has_error == (error != cudaSuccess), "device -1 was accepted");
    join(rank);
    CHECK_OK(shmccl_comm_attach_device(rank->comm, rank->device->ordinal));
    expect_state(other, error, "attach");
    check_each_collective(rank);
    expect_state(other, error, "the collectives");
    shmccl_comm_destroy(rank->comm);
    rank->comm = NULL;
    expect_state(other, error, "destroy");
}

static void check_state_is_left_alone(bool has_error)
{
    struct team team = {.size = 2, .without_comm = true};
    run_on_every_route("auto", team, whole_life_from_another_device, &has_error);
    team.as_threads = true;
    run_plan("auto", "auto", team, whole_life_from_another_device, &has_error);
    team.gpu_limit = 1;
    run_plan("auto", "auto", team, whole_life_from_another_device, &has_error);
}

GPU_TEST(attach, the_current_device_is_kept_and_no_error_is_left, "4x3090-p2p")
{
    check_state_is_left_alone(false);
}

SIMULATED_TEST(attach, no_error_is_left_by_features_that_are_missing,
               "4x3090-p2p --set ipc_open=off --set stream_operations=off")
{
    check_state_is_left_alone(false);
}

GPU_TEST(attach, the_callers_own_last_error_is_kept, "4x3090-p2p")
{
    check_state_is_left_alone(true);
}

static void bad_attaches(struct rank *rank)
{
    join(rank);
    REFUSED(shmccl_all_reduce(NULL, NULL, 0, SHMCCL_INT32, SHMCCL_SUM, rank->comm, rank->stream),
            "shmccl_comm_attach_device");
    REFUSED(shmccl_comm_attach_device(rank->comm, -1), "device");
    REFUSED(shmccl_comm_attach_device(rank->comm, shmccl_device_count()), "device");
    CHECK(shmccl_comm_device(rank->comm) == -1, "a refused device is attached");
    CHECK_OK(shmccl_comm_attach_device(rank->comm, rank->device->ordinal));
    CHECK(shmccl_comm_device(rank->comm) == rank->device->ordinal, "another device is attached");
    REFUSED(shmccl_comm_attach_device(rank->comm, rank->device->ordinal), "already");
    check_usable(rank);
}

GPU_TEST(attach, a_device_that_does_not_exist_or_a_second_one_is_refused, "2x4090")
{
    run_plan("auto", "auto", (struct team){.size = 2, .without_comm = true}, bad_attaches, NULL);
}

static void attach_too_many(struct rank *rank)
{
    CHECK_ERROR(shmccl_comm_attach_device(rank->comm, 0), SHMCCL_ERR_UNSUPPORTED, "16");
    check_usable(rank);
}

GPU_TEST(attach, more_than_16_ranks_are_refused_and_keep_the_host, "1x4090")
{
    ranks_run((struct team){.size = SHMCCL_MAX_GPU_RANKS + 1, .as_threads = true}, attach_too_many, NULL);
}
