#include "api/gpu/user_kernels.h"

template <int number> static __global__ void store_number(int *target)
{
    *target = number;
}

cudaError_t user_kernel_launch(int kernel, int *target, cudaStream_t stream)
{
    void (*const kernels[USER_KERNEL_COUNT])(int *) = {store_number<0>, store_number<1>, store_number<2>};
    kernels[kernel]<<<1, 1, 0, stream>>>(target);
    return cudaGetLastError();
}
