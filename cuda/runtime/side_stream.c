#include "cuda/side_stream.h"

#include "base/text.h"
#include "cuda/runtime/deferred_free.h"
#include "cuda/runtime/runtime.h"

#include <stdlib.h>

struct side_stream {
    int device;
    cudaStream_t callers;
    cudaStream_t side;
    cudaEvent_t reached; /* a wait binds to the latest record, so one event serves all buckets */
};

static shmccl_status leave_with(const struct device_guard *guard, shmccl_status status)
{
    device_guard_leave(guard);
    return status;
}

/* With the highest priority, a bucket's kernel does not queue behind all of backward's. */
static shmccl_status open_side(struct side_stream *side_stream)
{
    TRY(cuda_create_streams(&side_stream->side, 1));
    CUDA_TRY(cudaEventCreateWithFlags(&side_stream->reached, cudaEventDisableTiming));
    return cuda_check_stream_device(side_stream->callers, side_stream->device, side_stream->reached);
}

shmccl_status side_stream_create(int device, shmccl_stream callers, struct side_stream **side_stream)
{
    struct side_stream *made = malloc(sizeof *made);
    if (!made)
        return error_system("making a stream for gradients");
    *made = (struct side_stream){.device = device, .callers = callers};
    struct device_guard guard;
    shmccl_status status = device_guard_enter(device, &guard);
    if (status == SHMCCL_OK)
        status = leave_with(&guard, open_side(made));
    if (status == SHMCCL_OK)
        *side_stream = made;
    else
        side_stream_destroy(made);
    return status;
}

void side_stream_destroy(struct side_stream *side_stream)
{
    struct device_guard guard;
    if (side_stream->side && device_guard_enter(side_stream->device, &guard) == SHMCCL_OK) {
        if (side_stream->reached)
            CUDA_CHECK(cudaEventDestroy(side_stream->reached));
        CUDA_CHECK(cudaStreamDestroy(side_stream->side));
        device_guard_leave(&guard);
    }
    free(side_stream);
}

shmccl_status side_stream_allocate(const struct side_stream *side_stream, size_t bytes, void **memory)
{
    struct device_guard guard;
    TRY(device_guard_enter(side_stream->device, &guard));
    shmccl_status status = CUDA_CHECK(cudaMalloc(memory, bytes));
    if (status != SHMCCL_OK)
        error_record("allocating %s on the GPU: %s", phrase_bytes(bytes).text, shmccl_last_error());
    return leave_with(&guard, status);
}

struct disposal {
    cudaStream_t last_user;
    void *memory;
};

static shmccl_status dispose(void *argument)
{
    const struct disposal *disposal = argument;
    cudaStreamSynchronize(disposal->last_user);
    deferred_free_device(disposal->memory);
    deferred_free_run_if_safe();
    return SHMCCL_OK;
}

void side_stream_free(const struct side_stream *side_stream, void *memory)
{
    if (memory)
        cuda_run_on_thread(side_stream->device, dispose, &(struct disposal){side_stream->side, memory});
}

shmccl_status side_stream_zero(const struct side_stream *side_stream, void *memory, size_t bytes)
{
    struct device_guard guard;
    TRY(device_guard_enter(side_stream->device, &guard));
    return leave_with(&guard, CUDA_CHECK(cudaMemsetAsync(memory, 0, bytes, side_stream->callers)));
}

shmccl_stream side_stream_handle(const struct side_stream *side_stream)
{
    return side_stream->side;
}

shmccl_status side_stream_follow_caller(const struct side_stream *side_stream)
{
    struct device_guard guard;
    TRY(device_guard_enter(side_stream->device, &guard));
    shmccl_status status = CUDA_CHECK(cudaEventRecord(side_stream->reached, side_stream->callers));
    if (status == SHMCCL_OK)
        status = CUDA_CHECK(cudaStreamWaitEvent(side_stream->side, side_stream->reached, 0));
    return leave_with(&guard, status);
}
