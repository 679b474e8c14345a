#include "gpu_check/experiments/kernels.h"

#include <cuda/atomic>

using shared_word = cuda::atomic_ref<uint64_t, cuda::thread_scope_system>;

template <int instance> static __global__ void do_nothing()
{
}

static __global__ void read_in_turn(uint64_t *words, int count)
{
    uint64_t index = 0;
    for (int read = 0; read < count; read++)
        index = shared_word(words[index]).load(cuda::memory_order_relaxed);
    shared_word(words[0]).store(index, cuda::memory_order_relaxed);
}

static __global__ void write_in_turn(uint64_t *word, int count, bool fences_each)
{
    for (int write = 1; write <= count; write++) {
        shared_word(*word).store(write, cuda::memory_order_relaxed);
        if (fences_each)
            __threadfence_system();
    }
}

static __global__ void ping_pong(uint64_t *own, uint64_t *other, int rounds)
{
    for (int round = 1; round <= rounds; round++) {
        shared_word(*own).store(round, cuda::memory_order_release);
        while (shared_word(*other).load(cuda::memory_order_acquire) < (uint64_t)round)
            continue;
    }
}

cudaError_t kernels_load(void)
{
    const void *kernels[] = {(void *)do_nothing<0>, (void *)read_in_turn, (void *)write_in_turn,
                             (void *)ping_pong};
    cudaFuncAttributes attributes;
    for (const void *kernel : kernels)
        if (cudaError_t error = cudaFuncGetAttributes(&attributes, kernel))
            return error;
    return cudaSuccess;
}

cudaError_t launch_nothing(cudaStream_t stream)
{
    return cudaLaunchKernel((void *)do_nothing<0>, 1, 1, nullptr, 0, stream);
}

cudaError_t launch_reads(uint64_t *words, int count, cudaStream_t stream)
{
    void *arguments[] = {&words, &count};
    return cudaLaunchKernel((void *)read_in_turn, 1, 1, arguments, 0, stream);
}

cudaError_t launch_writes(uint64_t *word, int count, bool fences_each, cudaStream_t stream)
{
    void *arguments[] = {&word, &count, &fences_each};
    return cudaLaunchKernel((void *)write_in_turn, 1, 1, arguments, 0, stream);
}

cudaError_t launch_ping_pong(uint64_t *own, uint64_t *other, int rounds, cudaStream_t stream)
{
    void *arguments[] = {&own, &other, &rounds};
    return cudaLaunchKernel((void *)ping_pong, 1, 1, arguments, 0, stream);
}

cudaError_t launch_unused_kernel(cudaStream_t stream)
{
    return cudaLaunchKernel((void *)do_nothing<1>, 1, 1, nullptr, 0, stream);
}

cudaError_t load_unused_kernel(void)
{
    cudaFuncAttributes attributes;
    return cudaFuncGetAttributes(&attributes, do_nothing<2>);
}
