/* The kernels and variables that a program registers before main. Nothing is read until it is first used. */
#pragma once

#include "ptx/ptx.h"
#include "runtime/process.h"

typedef struct {
    const ptx_kernel *code;
    const ptx_kernel_info *info;
    uint64_t variables;                 /* the address of its module's, on the current GPU */
    uint32_t *max_dynamic_shared_bytes; /* on the current GPU */
} loaded_kernel;

/* Loads the kernel of a host stub on the current GPU. With blocking_first_launch, the first time drops the
 * lock and waits for that GPU. */
cudaError_t module_load_kernel(const void *stub, loaded_kernel *kernel);

/* Finds a variable on the current GPU by its shadow on the host. */
cudaError_t module_find_variable(const void *shadow, char **address, size_t *size);
