/* The memcpy and memset calls: their checks, and when each returns. */
#pragma once

#include "runtime/process.h"

typedef enum {
    COPY_SYNCHRONOUS, /* the call without "Async" in its name, which may still return early */
    COPY_ASYNCHRONOUS,
} copy_form;

cudaError_t copy_memory(void *destination, const void *source, size_t size, enum cudaMemcpyKind kind,
                        cudaStream_t handle, copy_form form);
cudaError_t set_memory(void *destination, int value, size_t size, cudaStream_t handle, copy_form form);
