/* A running kernel: the interpreter, tied to the box's memory, links, time slices and watchdog. */
#ifndef SIM_KERNEL_H
#define SIM_KERNEL_H

#include "runtime/engine.h"
#include "runtime/module.h"

/* Copies the arguments. The dimensions have been checked. */
operation *kernel_create(const loaded_kernel *kernel, dim3 grid, dim3 block, size_t shared_bytes,
                         void *const *arguments);

#endif
