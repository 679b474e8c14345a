/* Kernels that convert between float32 and bfloat16, on the current device. */
#pragma once

#include <shmccl/shmccl.h>

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A kernel's first launch may wait for the whole device, so load them before any collective is under way. */
cudaError_t convert_load(void);
cudaError_t convert_launch(const void *from, void *to, size_t count, shmccl_dtype to_dtype,
                           cudaStream_t stream);

#ifdef __cplusplus
}
#endif
