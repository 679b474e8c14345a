/* Gradient memory: on the side stream's GPU, or on the host if `side_stream` is NULL. */
#pragma once

#include "cuda/side_stream.h"

#define GRADIENT_ALIGNMENT 128

/* Aligned to GRADIENT_ALIGNMENT, and not cleared. */
shmccl_status memory_allocate(const struct side_stream *side_stream, size_t bytes, void **memory);
void memory_free(const struct side_stream *side_stream, void *memory);

/* In order with the caller's own work. */
shmccl_status memory_zero(const struct side_stream *side_stream, void *memory, size_t bytes);
