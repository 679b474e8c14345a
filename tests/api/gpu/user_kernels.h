/* Kernels of the program's own, which the library knows nothing of. */
#pragma once

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#define USER_KERNEL_COUNT 3

/* Each `kernel` is another function, which stores its number. */
cudaError_t user_kernel_launch(int kernel, int *target, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
