#include "cuda/side_stream.h"

#include "base/text.h"
#include "cuda/device/convert.h"
#include "cuda/runtime/deferred_free.h"
#include "cuda/runtime/runtime.h"

#include <stdlib.h>

struct queue {
    int device;
    cudaStream_t callers;
    cudaStream_t side;
    cudaEvent_t reached; /* a wait binds to the latest record, so one event serves all buckets */
};

static shmccl_status leave_with(const struct visit *visit, shmccl_status status)
{
    cuda_leave(visit);
    return status;
}

/* With the highest priority, a bucket's kernel does not queue behind all of backward's. */
static shmccl_status open_side(struct queue *queue)
{
    TRY(cuda_create_urgent_stream(&queue->side));
    CUDA_TRY(cudaEventCreateWithFlags(&queue->reached, cudaEventDisableTiming));
    return CUDA_CHECK(convert_load());
}

shmccl_status queue_create(int device, shmccl_stream callers, struct queue **queue)
{
    struct queue *made = malloc(sizeof *made);
    if (!made)
        return error_system("making a stream for gradients");
    *made = (struct queue){.device = device, .callers = callers};
    struct visit visit;
    shmccl_status status = cuda_enter(device, &visit);
    if (status == SHMCCL_OK)
        status = leave_with(&visit, open_side(made));
    if (status == SHMCCL_OK)
        *queue = made;
    else
        queue_destroy(made);
    return status;
}

void queue_destroy(struct queue *queue)
{
    struct visit visit;
    if (queue->side && cuda_enter(queue->device, &visit) == SHMCCL_OK) {
        if (queue->reached)
            CUDA_CHECK(cudaEventDestroy(queue->reached));
        CUDA_CHECK(cudaStreamDestroy(queue->side));
        cuda_leave(&visit);
    }
    free(queue);
}

shmccl_status queue_allocate(const struct queue *queue, size_t bytes, void **memory)
{
    struct visit visit;
    TRY(cuda_enter(queue->device, &visit));
    shmccl_status status = CUDA_CHECK(cudaMalloc(memory, bytes));
    if (status != SHMCCL_OK)
        error_record("allocating %s on the GPU: %s", phrase_bytes(bytes).text, shmccl_last_error());
    return leave_with(&visit, status);
}

struct disposal {
    cudaStream_t last_user;
    void *memory;
};

static shmccl_status dispose(void *argument)
{
    const struct disposal *disposal = argument;
    cudaStreamSynchronize(disposal->last_user);
    leftovers_add_device_memory(disposal->memory);
    leftovers_free_if_calm();
    return SHMCCL_OK;
}

void queue_free(const struct queue *queue, void *memory)
{
    if (memory)
        cuda_run_aside(queue->device, dispose, &(struct disposal){queue->side, memory});
}

shmccl_status queue_zero(const struct queue *queue, void *memory, size_t bytes)
{
    struct visit visit;
    TRY(cuda_enter(queue->device, &visit));
    return leave_with(&visit, CUDA_CHECK(cudaMemsetAsync(memory, 0, bytes, queue->callers)));
}

shmccl_stream queue_side_stream(const struct queue *queue)
{
    return queue->side;
}

shmccl_status queue_follow_caller(const struct queue *queue)
{
    struct visit visit;
    TRY(cuda_enter(queue->device, &visit));
    shmccl_status status = CUDA_CHECK(cudaEventRecord(queue->reached, queue->callers));
    if (status == SHMCCL_OK)
        status = CUDA_CHECK(cudaStreamWaitEvent(queue->side, queue->reached, 0));
    return leave_with(&visit, status);
}

shmccl_status queue_convert(const struct queue *queue, const void *from, void *to, size_t count,
                            shmccl_dtype to_dtype)
{
    struct visit visit;
    TRY(cuda_enter(queue->device, &visit));
    return leave_with(&visit, CUDA_CHECK(convert_launch(from, to, count, to_dtype, queue->side)));
}
