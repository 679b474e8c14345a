#include "kernels.h"

static __device__ uint32_t variable = 41;

static __device__ void store_flag(uint32_t *flag, uint32_t value)
{
    *static_cast<volatile uint32_t *>(flag) = value;
}

static __device__ void wait_for_flag(const uint32_t *flag, uint32_t value)
{
    while (*static_cast<const volatile uint32_t *>(flag) < value) {
    }
}

static __global__ void add(uint32_t *to, const uint32_t *from, uint32_t addend, unsigned count)
{
    for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
        to[i] = from[i] + addend;
}

static __global__ void signal_and_wait(uint32_t *flag, const uint32_t *awaited, uint32_t value)
{
    if (flag)
        store_flag(flag, value);
    wait_for_flag(awaited, value);
}

static __global__ void ping_pong(uint32_t *mine, const uint32_t *theirs, uint32_t rounds, int leads)
{
    for (uint32_t round = 1; round <= rounds; round++) {
        wait_for_flag(theirs, round - leads);
        store_flag(mine, round);
    }
}

static __global__ void block_barrier(uint32_t *flags)
{
    store_flag(&flags[blockIdx.x], 1);
    wait_for_flag(&flags[1 - blockIdx.x], 1);
}

static __global__ void unfenced_message(uint32_t *words)
{
    words[0] = 1;
    store_flag(&words[1], 1);
    wait_for_flag(&words[2], 1);
}

static __global__ void fenced_message(uint32_t *data, uint32_t *adjacent_flag, uint32_t *flag, uint32_t value)
{
    data[threadIdx.x] = value;
    __syncthreads();
    if (threadIdx.x > 0)
        return;
    __threadfence_system();
    store_flag(adjacent_flag, value);
    store_flag(flag, value);
}

static __global__ void receive(uint32_t *to, const uint32_t *data, const uint32_t *flag, uint32_t value)
{
    wait_for_flag(flag, value);
    __threadfence_system();
    to[threadIdx.x] = data[threadIdx.x];
}

static __global__ void write_and_read(uint32_t *word, uint32_t *found)
{
    *word = 7;
    __threadfence_system();
    *found = *static_cast<volatile uint32_t *>(word);
}

static __global__ void atomic_increment(uint32_t *counter)
{
    atomicAdd(counter, 1);
}

static __global__ void add_variable(uint32_t *total)
{
    *total += variable;
}

const void *const add_kernel = reinterpret_cast<const void *>(add);
const void *const variable_symbol = &variable;

cudaError_t launch_add(uint32_t *to, const uint32_t *from, uint32_t addend, unsigned count,
                       cudaStream_t stream)
{
    add<<<2, 64, 0, stream>>>(to, from, addend, count);
    return cudaGetLastError();
}

cudaError_t launch_signal_and_wait(uint32_t *flag, const uint32_t *awaited, uint32_t value,
                                   cudaStream_t stream)
{
    signal_and_wait<<<1, 1, 0, stream>>>(flag, awaited, value);
    return cudaGetLastError();
}

cudaError_t launch_ping_pong(uint32_t *mine, const uint32_t *theirs, uint32_t rounds, int leads,
                             cudaStream_t stream)
{
    ping_pong<<<1, 1, 0, stream>>>(mine, theirs, rounds, leads);
    return cudaGetLastError();
}

cudaError_t launch_block_barrier(uint32_t flags[2])
{
    block_barrier<<<2, 1>>>(flags);
    return cudaGetLastError();
}

cudaError_t launch_unfenced_message(uint32_t words[3])
{
    unfenced_message<<<1, 1>>>(words);
    return cudaGetLastError();
}

cudaError_t launch_fenced_message(uint32_t *data, uint32_t *adjacent_flag, uint32_t *flag, uint32_t value)
{
    fenced_message<<<1, MESSAGE_WORDS>>>(data, adjacent_flag, flag, value);
    return cudaGetLastError();
}

cudaError_t launch_receive(uint32_t *to, const uint32_t *data, const uint32_t *flag, uint32_t value)
{
    receive<<<1, MESSAGE_WORDS>>>(to, data, flag, value);
    return cudaGetLastError();
}

cudaError_t launch_write_and_read(uint32_t *word, uint32_t *found)
{
    write_and_read<<<1, 1>>>(word, found);
    return cudaGetLastError();
}

cudaError_t launch_atomic_increment(uint32_t *counter)
{
    atomic_increment<<<1, 32>>>(counter);
    return cudaGetLastError();
}

cudaError_t launch_add_variable(uint32_t *total)
{
    add_variable<<<1, 1>>>(total);
    return cudaGetLastError();
}
