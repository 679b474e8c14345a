#include "support/device.h"

#include "base/numbers.h"
#include "support/check.h"

#include <cuda_runtime_api.h>
#include <stdlib.h>
#include <string.h>

#define ARENA_BYTES (2 * MIB)
#define ALLOCATION_ALIGNMENT 256

int device_count(void)
{
    int count = 0;
    return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

int device_by_uuid_order(int position)
{
    cudaUUID_t names[SHMCCL_MAX_RANKS];
    /* CUDA_VISIBLE_DEVICES fixes the order of the cards, so they are not sorted then. */
    int count = getenv("CUDA_VISIBLE_DEVICES") ? 0 : (int)smaller(device_count(), LENGTH_OF(names));
    for (int ordinal = 0; ordinal < count; ordinal++) {
        struct cudaDeviceProp properties;
        CHECK_CUDA(cudaGetDeviceProperties(&properties, ordinal));
        names[ordinal] = properties.uuid;
    }
    for (int ordinal = 0; ordinal < count; ordinal++) {
        int earlier = 0;
        for (int other = 0; other < count; other++)
            earlier += memcmp(&names[other], &names[ordinal], sizeof *names) < 0;
        if (earlier == position)
            return ordinal;
    }
    return position;
}

struct device *device_open(int ordinal)
{
    struct device *device = calloc(1, sizeof *device);
    CHECK(device, "out of memory");
    device->ordinal = ordinal;
    CHECK_CUDA(cudaSetDevice(ordinal));
    CHECK_CUDA(cudaStreamCreateWithFlags(&device->stream, cudaStreamNonBlocking));
    CHECK_CUDA(cudaMalloc((void **)&device->arena, ARENA_BYTES));
    return device;
}

void device_close(struct device *device)
{
    CHECK_CUDA(cudaSetDevice(device->ordinal));
    CHECK_CUDA(cudaStreamDestroy(device->stream));
    CHECK_CUDA(cudaFree(device->arena));
    free(device);
}

void *device_allocate(struct device *device, enum memory memory, size_t bytes)
{
    void *allocation = device->arena + device->arena_used;
    if (memory == MEMORY_DEVICE && bytes <= ARENA_BYTES - device->arena_used) {
        device->arena_used += round_up(bytes, ALLOCATION_ALIGNMENT);
        device->arena_users++;
        return allocation;
    }
    CHECK_CUDA(cudaSetDevice(device->ordinal));
    if (memory == MEMORY_POOL)
        CHECK_CUDA(cudaMallocAsync(&allocation, bytes, device->stream));
    else if (memory == MEMORY_MANAGED)
        CHECK_CUDA(cudaMallocManaged(&allocation, bytes, cudaMemAttachGlobal));
    else if (memory == MEMORY_PINNED)
        CHECK_CUDA(cudaHostAlloc(&allocation, bytes, cudaHostAllocMapped));
    else
        CHECK_CUDA(cudaMalloc(&allocation, bytes));
    return allocation;
}

void device_free(struct device *device, enum memory memory, void *allocation)
{
    if ((uintptr_t)allocation - (uintptr_t)device->arena < ARENA_BYTES)
        device->arena_used = --device->arena_users ? device->arena_used : 0;
    else if (memory == MEMORY_POOL)
        CHECK_CUDA(cudaFreeAsync(allocation, device->stream));
    else if (memory == MEMORY_PINNED)
        CHECK_CUDA(cudaFreeHost(allocation));
    else
        CHECK_CUDA(cudaFree(allocation));
}

void device_copy(struct device *device, void *to, const void *from, size_t bytes)
{
    CHECK_CUDA(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, device->stream));
    CHECK_CUDA(cudaStreamSynchronize(device->stream));
}
