#include "tools/common/gpu/transfer_kernels.h"

#include <cuda/std/chrono>

namespace
{

constexpr unsigned THREADS = 256;
constexpr unsigned MOST_BLOCKS = 1024;
constexpr unsigned VECTOR_WORDS = sizeof(uint4) / sizeof(uint32_t);

__device__ size_t first_index()
{
    return blockIdx.x * blockDim.x + threadIdx.x;
}

__device__ size_t stride()
{
    return gridDim.x * blockDim.x;
}

__global__ void fill(uint32_t *words, size_t count, uint32_t seed)
{
    for (size_t index = first_index(); index < count; index += stride())
        words[index] = transfer_word(seed, index);
}

__global__ void check(const uint32_t *words, size_t count, uint32_t seed, unsigned long long *wrong)
{
    unsigned long long found = 0;
    for (size_t index = first_index(); index < count; index += stride())
        found += words[index] != transfer_word(seed, index);
    if (found)
        atomicAdd(wrong, found);
}

__global__ void copy(uint32_t *target, const uint32_t *source, size_t count)
{
    size_t vectors = count / VECTOR_WORDS;
    for (size_t index = first_index(); index < vectors; index += stride())
        reinterpret_cast<uint4 *>(target)[index] = reinterpret_cast<const uint4 *>(source)[index];
    size_t tail = vectors * VECTOR_WORDS + first_index();
    if (tail < count)
        target[tail] = source[tail];
}

__global__ void delay(const volatile uint32_t *word, uint32_t value)
{
    using namespace cuda::std::chrono;
    auto deadline = system_clock::now() + milliseconds(50);
    while (*word != value && system_clock::now() < deadline) {
    }
}

template <typename... Arguments>
cudaError_t launch(void (*kernel)(Arguments...), size_t words, cudaStream_t stream, Arguments... arguments)
{
    void *addresses[] = {&arguments...};
    unsigned blocks = smaller(divide_up(words, THREADS * VECTOR_WORDS), MOST_BLOCKS);
    return cudaLaunchKernel(reinterpret_cast<const void *>(kernel), blocks, smaller(words, THREADS),
                            addresses, 0, stream);
}

} // namespace

cudaError_t transfer_load_kernels()
{
    cudaFuncAttributes attributes;
    cudaError_t error = cudaFuncGetAttributes(&attributes, copy);
    return error == cudaSuccess ? cudaFuncGetAttributes(&attributes, delay) : error;
}

cudaError_t transfer_launch_fill(uint32_t *words, size_t count, uint32_t seed, cudaStream_t stream)
{
    return launch(fill, count, stream, words, count, seed);
}

cudaError_t transfer_launch_check(const uint32_t *words, size_t count, uint32_t seed,
                                  unsigned long long *wrong, cudaStream_t stream)
{
    return launch(check, count, stream, words, count, seed, wrong);
}

cudaError_t transfer_launch_copy(uint32_t *target, const uint32_t *source, size_t count, cudaStream_t stream)
{
    return launch(copy, count, stream, target, source, count);
}

cudaError_t transfer_launch_delay(const volatile uint32_t *word, uint32_t value, cudaStream_t stream)
{
    return launch(delay, 1, stream, word, value);
}
