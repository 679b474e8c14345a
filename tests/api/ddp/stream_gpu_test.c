/* How a model on a GPU gets on with the program's own use of CUDA. */
#include "api/ddp/toy.h"
#include "base/clock.h"

#include <cuda_runtime_api.h>
#include <stdatomic.h>
#include <string.h>

static void hold_stream(void *released)
{
    while (!*(atomic_bool *)released)
        clock_sleep(0.001);
}

/* The gradient is copied into place by work that cannot run until well after the mark. */
static void waits_for_the_stream(struct rank *rank)
{
    struct toy toy = toy_wrap(rank, toy_layers, TOY_SMALL_BUCKETS);
    struct buffer *source = &toy.values[2];
    toy_write(&toy, 2, source->start, 1 + 2 * rank->index);
    atomic_bool released = false;
    CHECK_CUDA(cudaLaunchHostFunc(rank->stream, hold_stream, &released));
    CHECK_CUDA(cudaMemcpyAsync(shmccl_ddp_gradient(toy.model, 2), source->start, source->bytes,
                               cudaMemcpyDeviceToDevice, rank->stream));
    CHECK_OK(shmccl_ddp_mark_ready(toy.model, 2));
    ranks_barrier();
    clock_sleep(0.1);
    released = true;
    CHECK_OK(shmccl_ddp_finish(toy.model));
    CHECK_GRADIENT(&toy, 2, 2);
    toy_destroy(&toy);
}

SIMULATED_TEST(stream, a_bucket_waits_for_the_work_that_was_on_the_stream_at_its_mark, "2x4090")
{
    if (box_excuses(BLOCKING_LAUNCHES, "every launch blocks"))
        return;
    ranks_run((struct team){.size = 2, .on_gpu = true}, waits_for_the_stream, NULL);
}

static void keeps_the_current_device(struct rank *rank)
{
    struct toy toy = toy_describe(rank, toy_layers);
    CHECK_OK(shmccl_ddp_set_wire_dtype(toy.model, SHMCCL_BFLOAT16));
    int other = 1 - rank->device->ordinal;
    CHECK_CUDA(cudaSetDevice(other));
    CHECK_OK(shmccl_ddp_wrap(toy.model));
    toy_backward(&toy, 2, 1 + 2 * rank->index);
    CHECK_OK(shmccl_ddp_finish(toy.model));
    CHECK_GRADIENT(&toy, 2, 2);
    toy_destroy(&toy);
    int current = -1;
    CHECK_CUDA(cudaGetDevice(&current));
    CHECK(current == other, "the current device has changed");
    CHECK_CUDA(cudaGetLastError());
}

SIMULATED_TEST(stream, the_current_device_may_be_another_and_stays_so, "2x4090")
{
    ranks_run((struct team){.size = 2, .on_gpu = true}, keeps_the_current_device, NULL);
}

static void runs_out_of_memory(struct rank *rank)
{
    struct toy toy = toy_describe(rank, toy_layers);
    CHECK_OK(shmccl_ddp_add_parameter(toy.model, "huge", toy.values[0].start, (size_t)1 << 40, SHMCCL_FLOAT32,
                                      NULL));
    CHECK(shmccl_ddp_wrap(toy.model) != SHMCCL_OK, "4 TiB of gradients were allocated");
    CHECK(strstr(shmccl_last_error(), "rank 0 cannot wrap") && strstr(shmccl_last_error(), "4.0 TiB"), "%s",
          shmccl_last_error());
    CHECK_CUDA(cudaGetLastError());
    CHECK_OK(shmccl_ddp_barrier(toy.ddp));
    toy_destroy(&toy);
}

GPU_TEST(stream, gradients_that_do_not_fit_the_gpu_fail_the_wrap_and_nothing_else, "2x4090")
{
    ranks_run((struct team){.size = 2, .on_gpu = true}, runs_out_of_memory, NULL);
}

static void computes_on_another_gpu(struct rank *rank)
{
    struct rank confused = *rank;
    if (rank->index == 1)
        confused.stream = device_open(1 - rank->device->ordinal)->stream;
    struct toy toy = toy_describe(&confused, toy_layers);
    REFUSED(shmccl_ddp_wrap(toy.model), "rank 1 cannot wrap its model: stream");
    CHECK_CUDA(cudaGetLastError());
    CHECK_OK(shmccl_ddp_barrier(toy.ddp));
    toy_destroy(&toy);
}

SIMULATED_TEST(stream, of_another_gpu_fails_the_wrap_and_nothing_else, "2x4090")
{
    ranks_run((struct team){.size = 2, .on_gpu = true}, computes_on_another_gpu, NULL);
}
