// Kernels in ordinary CUDA C++, whose PTX compiled_test.c runs.
#include <cassert>
#include <cstdio>
#include <cuda/atomic>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "compiled.h"

#define KERNEL(name) \
    extern "C" __global__ void __launch_bounds__(256) name(const __grid_constant__ kernel_job job)

__constant__ int primes[6] = {2, 3, 5, 7, 11};
__device__ int counter = 40;
__device__ int *counter_address = &counter;

static __device__ unsigned global_thread()
{
    return blockIdx.x * blockDim.x + threadIdx.x;
}

static __device__ __noinline__ int2 extremes(const int32_t *values, int count)
{
    int sorted[8];
    for (int i = 0; i < count; i++) {
        int at = i;
        for (; at > 0 && sorted[at - 1] > values[i]; at--)
            sorted[at] = sorted[at - 1];
        sorted[at] = values[i];
    }
    // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): count is at least 1
    return make_int2(sorted[0], sorted[count - 1]);
}

static __device__ __noinline__ int spread(const kernel_job &job, int first)
{
    int2 found = extremes(job.table + first, 1 + first % 8);
    return found.y - found.x;
}

KERNEL(spreads)
{
    static_cast<int *>(job.output)[threadIdx.x] = spread(job, threadIdx.x) + spread(job, threadIdx.x + 100);
}

KERNEL(use_variables) // NOLINT(misc-unused-parameters)
{
    atomicAdd(counter_address, primes[threadIdx.x]);
}

KERNEL(sum_blocks)
{
    extern __shared__ int partial[];
    int sum = static_cast<const int *>(job.input)[global_thread()];
    for (int distance = 16; distance > 0; distance /= 2)
        sum += __shfl_down_sync(~0U, sum, distance);
    if (threadIdx.x % 32 == 0)
        partial[threadIdx.x / 32] = sum;
    if (__syncthreads_or(sum < 0) || threadIdx.x >= blockDim.x / 32)
        return;
    cuda::atomic_ref<int, cuda::thread_scope_device>(*static_cast<int *>(job.output)) += partial[threadIdx.x];
}

KERNEL(convert_halves)
{
    float value = static_cast<const float *>(job.input)[global_thread()];
    static_cast<float2 *>(job.output)[global_thread()] =
        make_float2(__half2float(__float2half(value)), __bfloat162float(__float2bfloat16(value)));
}

KERNEL(mathematics)
{
    float x = static_cast<const float *>(job.input)[global_thread()];
    static_cast<float4 *>(job.output)[global_thread()] =
        make_float4(expf(x), logf(x), sinf(1e6F * x), static_cast<float>(pow(static_cast<double>(x), 1.5)));
}

KERNEL(talk)
{
    printf("%s %-3d|%5.2f %llx %c %hu%%\n", "thread", threadIdx.x, 2.5, 1ULL << 40, 'x', job.count);
    assert(job.count != 13);
}
