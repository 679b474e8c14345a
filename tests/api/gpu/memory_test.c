/* The kinds of memory that a program hands to a stream call. */
#include "api/common/cases.h"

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
