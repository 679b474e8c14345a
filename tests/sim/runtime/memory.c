#include "runtime/memory.h"

#include "runtime/call.h"
#include "runtime/capture.h"
#include "runtime/submit.h"

#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>

cudaError_t memory_call_begin(gpu_set gpus)
{
    cudaError_t error = capture_check_unsafe_call();
    return !error && process.box.blocking_memory_calls ? streams_wait(gpus) : error;
}

static uint64_t free_device_memory(void)
{
    uint64_t used = regions_total_size(REGIONS_ON_DEVICE & ~REGION_IMPORTED, only_current_gpu());
    return used < process.box.memory ? process.box.memory - used : 0;
}

cudaError_t memory_allocate_on_device(region_kind kind, uint64_t size, region **made)
{
    region model = {.kind = kind, .size = size, .gpu = current_gpu()};
    cudaError_t error =
        size > free_device_memory() ? cudaErrorMemoryAllocation : storage_create(&model.storage, size);
    if (error)
        return error;
    model.bytes = model.storage.bytes;
    *made = region_add(&model);
    return cudaSuccess;
}

cudaError_t memory_allocate_on_host(region_kind kind, uint64_t size, region **made)
{
    char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bytes == MAP_FAILED)
        return cudaErrorMemoryAllocation;
    memset(bytes, JUNK_BYTE, size);
    *made = region_add(&(region){
        .kind = kind, .base = (uintptr_t)bytes, .size = size, .bytes = bytes, .gpu = current_gpu()});
    return cudaSuccess;
}

static region *region_of(operation *work)
{
    return *(region **)operation_payload(work);
}

static void finish_removal(operation *work)
{
    region_remove(region_of(work));
}

/* The region is looked up again, since another stream may have freed it by now. */
static void finish_allocation(operation *work)
{
    region *self = region_for_operation(*(uint64_t *)operation_payload(work), 0);
    if (self)
        self->is_inaccessible = false;
}

static const operation_type removal_type = {.label = "free", .finish = finish_removal};
static const operation_type allocation_type = {.label = "allocation", .finish = finish_allocation};

static operation *begin_removal(region *self)
{
    self->freed_at = engine_last_sequence() + 1;
    operation *removal = operation_create(&removal_type, self->gpu, sizeof(region *));
    *(region **)operation_payload(removal) = self;
    return removal;
}

static cudaError_t revoke_export(region *self)
{
    pid_t importer = self->is_exported ? storage_revoke(&self->storage) : 0;
    if (importer)
        return violation(cudaErrorIllegalState,
                         "%s of %#" PRIx64 ", which process %d still has open through IPC", call_name(),
                         self->base, importer);
    return cudaSuccess;
}

cudaError_t memory_free(region *self)
{
    cudaError_t error = revoke_export(self);
    if (error)
        return error;
    operation *removal = begin_removal(self);
    streams_precede(ALL_GPUS, removal);
    if (removal->unmet_dependencies)
        engine_submit(removal);
    else
        region_remove(self);
    operation_release(removal);
    return cudaSuccess;
}

static cudaError_t allocate(void **pointer, size_t size, region_kind kind)
{
    cudaError_t error = pointer ? memory_call_begin(only_current_gpu()) : cudaErrorInvalidValue;
    if (error || size == 0)
        return error ? error : SET_OUTPUT(pointer, NULL);
    region *made;
    error = kind == REGION_MANAGED ? memory_allocate_on_host(kind, size, &made)
                                   : memory_allocate_on_device(kind, size, &made);
    return error ? error : SET_OUTPUT(pointer, (void *)made->base);
}

static cudaError_t release(void *pointer)
{
    cudaError_t error = memory_call_begin(only_current_gpu());
    if (error || !pointer)
        return error;
    region *self = region_based_at(pointer, REGION_DEVICE | REGION_POOL | REGION_MANAGED);
    return self ? memory_free(self) : cudaErrorInvalidValue;
}

static cudaError_t use_outside_capture(cudaStream_t handle, stream **target)
{
    cudaError_t error = stream_use(handle, target);
    if (!error && (*target)->capture)
        return violation(cudaErrorNotSupported, "%s in a capture is not simulated", call_name());
    return error;
}

static cudaError_t allocate_in_stream(void **pointer, size_t size, cudaStream_t handle)
{
    stream *target;
    cudaError_t error = pointer ? use_outside_capture(handle, &target) : cudaErrorInvalidValue;
    if (error || size == 0)
        return error ? error : SET_OUTPUT(pointer, NULL);
    region *made;
    error = memory_allocate_on_device(REGION_POOL, size, &made);
    if (error)
        return error;
    made->gpu = made->context = target->gpu;
    made->is_inaccessible = true;
    *pointer = (void *)made->base;
    operation *allocation = operation_create(&allocation_type, target->gpu, sizeof made->base);
    *(uint64_t *)operation_payload(allocation) = made->base;
    return stream_submit(target, allocation);
}

static cudaError_t release_in_stream(void *pointer, cudaStream_t handle)
{
    stream *target;
    cudaError_t error = use_outside_capture(handle, &target);
    if (error || !pointer)
        return error;
    region *self = region_based_at(pointer, REGION_DEVICE | REGION_POOL);
    error = self ? revoke_export(self) : cudaErrorInvalidValue;
    return error ? error : stream_submit(target, begin_removal(self));
}

static cudaError_t get_memory_info(size_t *available, size_t *total)
{
    if (available)
        *available = free_device_memory();
    if (total)
        *total = process.box.memory;
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **pointer, size_t size)
{
    return CALL(allocate(pointer, size, REGION_DEVICE));
}

cudaError_t cudaMallocManaged(void **pointer, size_t size, unsigned flags)
{
    bool is_valid = flags == cudaMemAttachGlobal || flags == cudaMemAttachHost;
    return CALL(is_valid ? allocate(pointer, size, REGION_MANAGED) : cudaErrorInvalidValue);
}

cudaError_t cudaFree(void *pointer)
{
    return CALL(release(pointer));
}

cudaError_t cudaMallocAsync(void **pointer, size_t size, cudaStream_t handle)
{
    return CALL(allocate_in_stream(pointer, size, handle));
}

cudaError_t cudaFreeAsync(void *pointer, cudaStream_t handle)
{
    return CALL(release_in_stream(pointer, handle));
}

cudaError_t cudaMemGetInfo(size_t *available, size_t *total)
{
    return CALL(get_memory_info(available, total));
}
