/* Host memory that devices can address: allocated by CUDA, or registered with it. */
#include "runtime/call.h"
#include "runtime/memory.h"
#include "runtime/shared_pages.h"

#include <stdalign.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static bool may_pin(uint64_t size)
{
    uint64_t limit = process.box.pinned_limit;
    return !limit ||
           (size <= limit && regions_total_size(REGION_PINNED | REGION_REGISTERED, ALL_GPUS) <= limit - size);
}

static cudaError_t allocate(void **pointer, size_t size, unsigned flags)
{
    if (!pointer || flags & ~(cudaHostAllocPortable | cudaHostAllocMapped | cudaHostAllocWriteCombined))
        return cudaErrorInvalidValue;
    cudaError_t error = memory_call_begin(only_current_gpu());
    if (error || size == 0)
        return error ? error : SET_OUTPUT(pointer, NULL);
    region *made;
    error = may_pin(size) ? memory_allocate_on_host(REGION_PINNED, size, &made) : cudaErrorMemoryAllocation;
    if (error)
        return error;
    made->host_flags = flags;
    *pointer = made->bytes;
    return cudaSuccess;
}

static cudaError_t release(void *pointer)
{
    cudaError_t error = memory_call_begin(ALL_GPUS);
    if (error || !pointer)
        return error;
    region *self = region_based_at(pointer, REGION_PINNED);
    return self ? memory_free(self) : cudaErrorInvalidValue;
}

static bool is_mapped(char *pointer, size_t size)
{
    size_t offset = (uintptr_t)pointer % sysconf(_SC_PAGESIZE);
    return size <= SIZE_MAX / 2 && msync(pointer - offset, size + offset, MS_ASYNC) == 0;
}

/* A private copy for the option incoherent_mapped, with the same misalignment as the original. */
static char *take_snapshot(const char *pointer, size_t size)
{
    const size_t alignment = alignof(max_align_t);
    char *snapshot = allocate_zeroed(size + alignment);
    memcpy(snapshot + (uintptr_t)pointer % alignment, pointer, size);
    return snapshot;
}

static cudaError_t register_range(void *pointer, size_t size, unsigned flags)
{
    const unsigned known = cudaHostRegisterPortable | cudaHostRegisterMapped | cudaHostRegisterReadOnly;
    if (!pointer || size == 0 || flags & ~known || !is_mapped(pointer, size))
        return cudaErrorInvalidValue;
    if (!process.box.host_register)
        return cudaErrorNotSupported;
    cudaError_t error = memory_call_begin(only_current_gpu());
    if (error)
        return error;
    if (!shared_pages_pin(pointer, size))
        return cudaErrorInvalidValue;
    if (regions_overlap((uintptr_t)pointer, size))
        return cudaErrorHostMemoryAlreadyRegistered;
    if (!may_pin(size))
        return cudaErrorMemoryAllocation;
    region model = {
        .kind = REGION_ALIAS, .size = size, .bytes = pointer, .gpu = current_gpu(), .host_flags = flags};
    model.snapshot = process.box.incoherent_mapped ? take_snapshot(pointer, size) : NULL;
    model.alias = region_add(&model);
    model.snapshot = NULL;
    model.kind = REGION_REGISTERED;
    model.base = (uintptr_t)pointer;
    region_add(&model);
    return cudaSuccess;
}

/* The region goes at once, since the program may unmap the memory next. Pending work that uses it faults. */
static cudaError_t unregister_range(void *pointer)
{
    cudaError_t error = memory_call_begin(ALL_GPUS);
    if (error)
        return error;
    region *self = region_based_at(pointer, REGION_REGISTERED);
    if (!self)
        return cudaErrorHostMemoryNotRegistered;
    region_remove(self);
    return cudaSuccess;
}

static cudaError_t get_device_pointer(void **device_pointer, void *pointer, unsigned flags)
{
    const region *self = region_at(pointer);
    if (flags || !self || !(self->kind & (REGION_PINNED | REGION_REGISTERED)))
        return cudaErrorInvalidValue;
    uint64_t base = (self->alias ? self->alias : self)->base;
    return SET_OUTPUT(device_pointer, (void *)(base + ((uintptr_t)pointer - self->base)));
}

cudaError_t cudaHostAlloc(void **pointer, size_t size, unsigned flags)
{
    return CALL(allocate(pointer, size, flags));
}

cudaError_t cudaMallocHost(void **pointer, size_t size)
{
    return CALL(allocate(pointer, size, cudaHostAllocDefault));
}

cudaError_t cudaFreeHost(void *pointer)
{
    return CALL(release(pointer));
}

cudaError_t cudaHostRegister(void *pointer, size_t size, unsigned flags)
{
    return CALL(register_range(pointer, size, flags));
}

cudaError_t cudaHostUnregister(void *pointer)
{
    return CALL(unregister_range(pointer));
}

cudaError_t cudaHostGetDevicePointer(void **device_pointer, void *pointer, unsigned flags)
{
    return CALL(get_device_pointer(device_pointer, pointer, flags));
}
