/* A kernel as an operation. It connects the PTX interpreter to the box's memory, links, time
 * slices and watchdog. */
#pragma once

#include "runtime/engine.h"
#include "runtime/module.h"

/* Copies the arguments. The dimensions have been checked. */
operation *kernel_create(const loaded_kernel *kernel, dim3 grid, dim3 block, size_t shared_bytes,
                         void *const *arguments);
