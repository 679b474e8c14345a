/*
 * What the training API needs of CUDA: memory on one device, the caller's stream, and a side stream on which
 * gradients travel while the caller's goes on. Every function leaves the current device as it was.
 */
#pragma once

#include <shmccl/shmccl.h>

struct side_stream;

shmccl_status side_stream_create(int device, shmccl_stream callers, struct side_stream **side_stream);
void side_stream_destroy(struct side_stream *side_stream);

shmccl_status side_stream_allocate(const struct side_stream *side_stream, size_t bytes, void **memory);
void side_stream_free(const struct side_stream *side_stream, void *memory);

/* On the caller's stream. */
shmccl_status side_stream_zero(const struct side_stream *side_stream, void *memory, size_t bytes);

shmccl_stream side_stream_handle(const struct side_stream *side_stream);
/* Later work on the side stream waits for what is on the caller's now. */
shmccl_status side_stream_follow_caller(const struct side_stream *side_stream);
