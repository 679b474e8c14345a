/* Without CUDA no queue can be made, so only side_stream_create is ever called. */
#include "cuda/side_stream.h"

#include "base/error.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

static shmccl_status refuse(void)
{
    return error_set(SHMCCL_ERR_UNSUPPORTED, "this build of shmccl has no CUDA support");
}

shmccl_status side_stream_create(int device, shmccl_stream callers, struct side_stream **side_stream)
{
    return refuse();
}

void side_stream_destroy(struct side_stream *side_stream)
{
}

shmccl_status side_stream_allocate(const struct side_stream *side_stream, size_t bytes, void **memory)
{
    return refuse();
}

void side_stream_free(const struct side_stream *side_stream, void *memory)
{
}

shmccl_status side_stream_zero(const struct side_stream *side_stream, void *memory, size_t bytes)
{
    return refuse();
}

shmccl_stream side_stream_handle(const struct side_stream *side_stream)
{
    return NULL;
}

shmccl_status side_stream_follow_caller(const struct side_stream *side_stream)
{
    return refuse();
}

shmccl_status side_stream_convert(const struct side_stream *side_stream, const void *from, void *to,
                                  size_t count, shmccl_dtype to_dtype)
{
    return refuse();
}

/* NOLINTEND(misc-unused-parameters) */
