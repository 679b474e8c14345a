/*
 * What the training API needs of CUDA: memory on one device, the caller's stream, and a side stream on which
 * gradients travel while the caller's goes on. Every function leaves the current device as it was.
 */
#ifndef SHMCCL_CUDA_QUEUE_H
#define SHMCCL_CUDA_QUEUE_H

#include <shmccl/shmccl.h>

struct queue;

shmccl_status queue_create(int device, shmccl_stream callers, struct queue **queue);
void queue_destroy(struct queue *queue);

shmccl_status queue_allocate(const struct queue *queue, size_t bytes, void **memory);
void queue_free(const struct queue *queue, void *memory);

/* On the caller's stream. */
shmccl_status queue_zero(const struct queue *queue, void *memory, size_t bytes);

shmccl_stream queue_side_stream(const struct queue *queue);
/* Later work on the side stream waits for what is on the caller's now. */
shmccl_status queue_follow_caller(const struct queue *queue);
/* On the side stream: float32 to bfloat16 or the reverse, whichever `to_dtype` is. */
shmccl_status queue_convert(const struct queue *queue, const void *from, void *to, size_t count,
                            shmccl_dtype to_dtype);

#endif
