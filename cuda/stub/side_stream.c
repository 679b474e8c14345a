/* Without CUDA no queue can be made, so only queue_create is ever called. */
#include "cuda/side_stream.h"

#include "base/error.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

static shmccl_status refuse(void)
{
    return error_set(SHMCCL_ERR_UNSUPPORTED, "this build of shmccl has no CUDA support");
}

shmccl_status queue_create(int device, shmccl_stream callers, struct queue **queue)
{
    return refuse();
}

void queue_destroy(struct queue *queue)
{
}

shmccl_status queue_allocate(const struct queue *queue, size_t bytes, void **memory)
{
    return refuse();
}

void queue_free(const struct queue *queue, void *memory)
{
}

shmccl_status queue_zero(const struct queue *queue, void *memory, size_t bytes)
{
    return refuse();
}

shmccl_stream queue_side_stream(const struct queue *queue)
{
    return NULL;
}

shmccl_status queue_follow_caller(const struct queue *queue)
{
    return refuse();
}

shmccl_status queue_convert(const struct queue *queue, const void *from, void *to, size_t count,
                            shmccl_dtype to_dtype)
{
    return refuse();
}

/* NOLINTEND(misc-unused-parameters) */
