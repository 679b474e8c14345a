#include "cuda/queue.h"

#include "base/text.h"
#include "cuda/convert.h"

#include <stdlib.h>

struct queue {
    int device;
    cudaStream_t callers;
    cudaStream_t side;
    cudaEvent_t reached; /* a wait binds to the latest record, so one event serves all buckets */
};

/* Makes the queue's device current, and returns the one that was. */
static int enter(const struct queue *queue)
{
    int before = queue->device;
    cudaGetDevice(&before);
    cudaSetDevice(queue->device);
    return before;
}

static shmccl_status leave(int before, cudaError_t error, const char *doing)
{
    cudaSetDevice(before);
    if (error == cudaSuccess)
        return SHMCCL_OK;
    cudaGetLastError();
    return error_set(SHMCCL_ERR_CUDA, "%s: %s", doing, cudaGetErrorString(error));
}

/* With the highest priority, a bucket's kernel does not queue behind all of backward's. */
static cudaError_t open_side(struct queue *queue)
{
    int least;
    int greatest;
    cudaError_t error = cudaDeviceGetStreamPriorityRange(&least, &greatest);
    if (error == cudaSuccess)
        error = cudaStreamCreateWithPriority(&queue->side, cudaStreamNonBlocking, greatest);
    if (error == cudaSuccess)
        error = cudaEventCreateWithFlags(&queue->reached, cudaEventDisableTiming);
    return error == cudaSuccess ? convert_load() : error;
}

shmccl_status queue_create(int device, shmccl_stream callers, struct queue **queue)
{
    struct queue *made = malloc(sizeof *made);
    if (!made)
        return error_system("making a stream for gradients");
    *made = (struct queue){.device = device, .callers = callers};
    int before = enter(made);
    shmccl_status status = leave(before, open_side(made), "making a stream for gradients");
    if (status == SHMCCL_OK)
        *queue = made;
    else
        queue_destroy(made);
    return status;
}

void queue_destroy(struct queue *queue)
{
    int before = enter(queue);
    if (queue->reached)
        cudaEventDestroy(queue->reached);
    if (queue->side)
        cudaStreamDestroy(queue->side);
    leave(before, cudaSuccess, "");
    free(queue);
}

shmccl_status queue_allocate(const struct queue *queue, size_t bytes, void **memory)
{
    int before = enter(queue);
    shmccl_status status = leave(before, cudaMalloc(memory, bytes), "cudaMalloc");
    if (status != SHMCCL_OK)
        error_record("allocating %s on the GPU: %s", phrase_bytes(bytes).text, shmccl_last_error());
    return status;
}

void queue_free(const struct queue *queue, void *memory)
{
    int before = enter(queue);
    cudaStreamSynchronize(queue->side);
    cudaFree(memory);
    leave(before, cudaSuccess, "");
}

shmccl_status queue_zero(const struct queue *queue, void *memory, size_t bytes)
{
    int before = enter(queue);
    return leave(before, cudaMemsetAsync(memory, 0, bytes, queue->callers), "zeroing gradients");
}

shmccl_stream queue_side_stream(const struct queue *queue)
{
    return queue->side;
}

shmccl_status queue_follow_caller(const struct queue *queue)
{
    int before = enter(queue);
    cudaError_t error = cudaEventRecord(queue->reached, queue->callers);
    if (error == cudaSuccess)
        error = cudaStreamWaitEvent(queue->side, queue->reached, 0);
    return leave(before, error, "waiting for the model's stream");
}

shmccl_status queue_convert(const struct queue *queue, const void *from, void *to, size_t count,
                            shmccl_dtype to_dtype)
{
    int before = enter(queue);
    return leave(before, convert_launch(from, to, count, to_dtype, queue->side), "converting gradients");
}
