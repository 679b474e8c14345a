#ifndef SHMCCL_PERF_GPU_CHECK_H
#define SHMCCL_PERF_GPU_CHECK_H

#include "base/error.h"

#include <cuda_runtime_api.h>

/* Leaves the function if a CUDA call fails, with its name in the error. */
#define TRY_CUDA(function, ...)                                                                     \
    do {                                                                                            \
        cudaError_t error_ = function(__VA_ARGS__);                                                 \
        if (error_ != cudaSuccess)                                                                  \
            return error_set(SHMCCL_ERR_CUDA, #function " failed: %s", cudaGetErrorString(error_)); \
    } while (0)

#endif
