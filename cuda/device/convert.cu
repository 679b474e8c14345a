#include "cuda/device/convert.h"

#include "base/narrow_floats.h"

namespace
{

constexpr unsigned threads_per_block = 256;
constexpr unsigned most_blocks = 1024;

template <typename From, typename To, To (*convert)(From)>
__global__ void convert_all(const From *from, To *to, size_t count)
{
    size_t stride = size_t{gridDim.x} * blockDim.x;
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += stride)
        to[i] = convert(from[i]);
}

const void *kernel_for(shmccl_dtype to_dtype)
{
    if (to_dtype == SHMCCL_BFLOAT16)
        return reinterpret_cast<const void *>(convert_all<uint32_t, uint16_t, bfloat16_narrow>);
    return reinterpret_cast<const void *>(convert_all<uint16_t, uint32_t, bfloat16_widen>);
}

} // namespace

cudaError_t convert_load(void)
{
    cudaFuncAttributes attributes;
    cudaError_t error = cudaFuncGetAttributes(&attributes, kernel_for(SHMCCL_BFLOAT16));
    return error != cudaSuccess ? error : cudaFuncGetAttributes(&attributes, kernel_for(SHMCCL_FLOAT32));
}

cudaError_t convert_launch(const void *from, void *to, size_t count, shmccl_dtype to_dtype,
                           cudaStream_t stream)
{
    if (count == 0)
        return cudaSuccess;
    unsigned blocks = smaller(divide_up(count, threads_per_block), most_blocks);
    void *arguments[] = {&from, &to, &count};
    return cudaLaunchKernel(kernel_for(to_dtype), blocks, threads_per_block, arguments, 0, stream);
}
