/* Kernels that are never run. Each has a flaw that one of the checks must find. */
#include <stdint.h>

extern "C" __global__ void loads_without_coherence(const int *__restrict__ from, int *__restrict__ to)
{
    *to = *from;
}

extern "C" __global__ void modifies_in_place(int *counter)
{
    atomicAdd_system(counter, 1);
}

extern "C" __global__ void fences_for_one_device(volatile int *words)
{
    words[0] = 1;
    __threadfence();
    words[1] = 1;
}

extern "C" __global__ void indexes_an_array(int *words)
{
    int own[64];
    for (int index = 0; index < words[0]; index++)
        own[words[index]] = index;
    words[0] = own[words[64]];
}

static __device__ __forceinline__ void reverse_many_words(volatile int *words)
{
    constexpr int COUNT = 100;
    int own[COUNT];
#pragma unroll
    for (int index = 0; index < COUNT; index++)
        own[index] = words[index];
#pragma unroll
    for (int index = 0; index < COUNT; index++)
        words[index] = own[COUNT - 1 - index];
}

extern "C" __global__ void __launch_bounds__(1024, 1) spills(int *words)
{
    reverse_many_words(words);
}

extern "C" __global__ void lacks_a_launch_bound(int *words)
{
    reverse_many_words(words);
}

extern "C" __global__ void waits_for_each_load(const uint4 *from, uint4 *to)
{
    for (int index = 0; index < 4; index++)
        to[index] = from[index];
}
