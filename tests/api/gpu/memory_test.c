/* The kinds of memory that a program hands to a stream call. */
#include "api/common/cases.h"
#include "api/gpu/capture.h"

#include <cuda_runtime_api.h>

static void every_kind_of_memory(struct rank *rank)
{
    for (enum memory memory = 0; memory < MEMORY_KINDS; memory++) {
        struct call call = {ALL_REDUCE, SHMCCL_FLOAT32, SHMCCL_SUM, 333, .send_shift = 1, .memory = memory};
        check_call(rank, call);
        call.collective = ALL_GATHER;
        call.in_place = true;
        check_call(rank, call);
    }
}

GPU_TEST(memory, may_be_at_an_offset_from_a_pool_managed_or_pinned, "4x3090-p2p")
{
    run_on_every_route("auto", (struct team){.size = 2, .settings = SMALL_CHUNKS}, every_kind_of_memory,
                       NULL);
    run_plan("auto", "auto", (struct team){.size = 2}, every_kind_of_memory, NULL);
}

static void pageable_buffers(struct rank *rank)
{
    int32_t pageable = 0, *reachable = device_allocate(rank->device, MEMORY_DEVICE, sizeof *reachable);
    if (rank->index == 0) {
        REFUSED(
            shmccl_all_reduce(&pageable, reachable, 1, SHMCCL_INT32, SHMCCL_SUM, rank->comm, rank->stream),
            "send");
        REFUSED(
            shmccl_all_reduce(reachable, &pageable, 1, SHMCCL_INT32, SHMCCL_SUM, rank->comm, rank->stream),
            "recv");
    }
    CHECK_CUDA(cudaGetLastError());
    check_usable(rank);
    device_free(rank->device, MEMORY_DEVICE, reachable);
}

/* Some real machines let their GPUs address all host memory. */
SIMULATED_TEST(memory, that_the_gpu_cannot_address_is_refused, "2x4090")
{
    run_plan("auto", "auto", (struct team){.size = 2}, pageable_buffers, NULL);
}

static void refuse_calls(struct rank *rank, void *buffer, shmccl_stream stream, const char *words)
{
    REFUSED(shmccl_all_reduce(buffer, buffer, 1, SHMCCL_INT32, SHMCCL_SUM, rank->comm, stream), words);
    REFUSED(shmccl_send(buffer, 1, SHMCCL_INT32, 1, rank->comm, stream), words);
    CHECK_OK(shmccl_group_start());
    REFUSED(shmccl_recv(buffer, 1, SHMCCL_INT32, 1, rank->comm, stream), words);
    REFUSED(shmccl_group_end(), words);
}

static void arguments_of_another_gpu(struct rank *rank)
{
    if (rank->index == 0) {
        void *own = device_allocate(rank->device, MEMORY_DEVICE, sizeof(int32_t));
        struct device *other = device_open(1 - rank->device->ordinal);
        void *foreign = device_allocate(other, MEMORY_DEVICE, sizeof(int32_t));
        refuse_calls(rank, own, other->stream, "belongs to another GPU");
        refuse_calls(rank, foreign, rank->stream, "is on another GPU");
        shmccl_op op;
        CHECK_OK(shmccl_op_create_device_scaled_sum(foreign, SHMCCL_INT32, rank->comm, &op));
        REFUSED(shmccl_all_reduce(own, own, 1, SHMCCL_INT32, op, rank->comm, rank->stream),
                "is on another GPU");
        CHECK_CUDA(cudaSetDevice(rank->device->ordinal));
        if (rank->argument) {
            CHECK_CUDA(cudaStreamBeginCapture(rank->stream, cudaStreamCaptureModeGlobal));
            refuse_calls(rank, foreign, rank->stream, "is on another GPU");
            CHECK_CUDA(cudaGraphExecDestroy(capture_end(rank)));
        }
        CHECK_CUDA(cudaGetLastError());
    }
    check_usable(rank);
}

SIMULATED_TEST(memory, or_a_stream_of_another_gpu_is_refused_and_the_communicator_stays_usable, "2x4090")
{
    run_on_every_route("auto", (struct team){.size = 2}, arguments_of_another_gpu, NULL);
    if (!box_excuses(BLOCKING_LAUNCHES, "every launch blocks"))
        run_plan("auto", "auto", (struct team){.size = 2}, arguments_of_another_gpu, "in a graph too");
}
