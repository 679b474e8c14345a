#include "runtime/virtual_memory.h"

#include "runtime/call.h"
#include "runtime/memory.h"

#include <cuda.h>
#include <string.h>

#define GRANULARITY ((size_t)2 << 20)

typedef struct {
    storage storage;
    uint64_t size;
    int gpu;
    bool is_mapped;
} allocation;

static bool is_granular(size_t size)
{
    return size > 0 && size % GRANULARITY == 0;
}

static bool is_on_device(const CUmemLocation *location)
{
    return location->type == CU_MEM_LOCATION_TYPE_DEVICE && is_device(location->id);
}

static CUresult get_granularity(size_t *granularity, const CUmemAllocationProp *properties, int option)
{
    (void)option;
    bool is_valid = properties && is_on_device(&properties->location);
    return (CUresult)NAMED_CALL("cuMemGetAllocationGranularity",
                                is_valid ? SET_OUTPUT(granularity, GRANULARITY) : cudaErrorInvalidValue);
}

static cudaError_t reserve(CUdeviceptr *address, size_t size, size_t alignment, unsigned long long flags)
{
    if (!is_granular(size) || flags || alignment & (alignment - 1))
        return cudaErrorInvalidValue;
    alignment = alignment > GRANULARITY ? alignment : GRANULARITY;
    return SET_OUTPUT(address, (region_reserve(size + alignment) + alignment - 1) / alignment * alignment);
}

static CUresult reserve_addresses(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,
                                  unsigned long long flags)
{
    (void)hint;
    return (CUresult)NAMED_CALL("cuMemAddressReserve", reserve(address, size, alignment, flags));
}

static cudaError_t allocate(CUmemGenericAllocationHandle *handle, size_t size,
                            const CUmemAllocationProp *properties, unsigned long long flags)
{
    if (!handle || !is_granular(size) || flags || !properties || !is_on_device(&properties->location))
        return cudaErrorInvalidValue;
    allocation made = {.size = size, .gpu = process.gpu_of_device[properties->location.id]};
    cudaError_t error = memory_call_begin(1U << made.gpu);
    if (!error)
        error = size > process.box.memory ? cudaErrorMemoryAllocation : storage_create(&made.storage, size);
    return error ? error
                 : SET_OUTPUT(handle, (uintptr_t)memcpy(allocate_zeroed(sizeof made), &made, sizeof made));
}

static CUresult create(CUmemGenericAllocationHandle *handle, size_t size,
                       const CUmemAllocationProp *properties, unsigned long long flags)
{
    return (CUresult)NAMED_CALL("cuMemCreate", allocate(handle, size, properties, flags));
}

static cudaError_t add_region(CUdeviceptr address, size_t size, size_t offset, allocation *source,
                              unsigned long long flags)
{
    if (!source || flags || offset || !is_device_address(address) || address % GRANULARITY ||
        regions_overlap(address, size))
        return cudaErrorInvalidValue;
    if (size != source->size || source->is_mapped)
        return violation(cudaErrorNotSupported, "cuMemMap is simulated once for a whole allocation only");
    source->is_mapped = true;
    region_add(&(region){.kind = REGION_VIRTUAL,
                         .base = address,
                         .size = size,
                         .bytes = source->storage.bytes,
                         .storage = source->storage,
                         .gpu = source->gpu,
                         .is_inaccessible = true});
    return cudaSuccess;
}

static CUresult map(CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                    unsigned long long flags)
{
    return (CUresult)NAMED_CALL("cuMemMap", add_region(address, size, offset, (allocation *)handle, flags));
}

static cudaError_t grant(CUdeviceptr address, size_t size, const CUmemAccessDesc *access, size_t count)
{
    region *self = region_based_at((void *)address, REGION_VIRTUAL);
    if (!self || size != self->size || !access || count == 0 || !is_on_device(&access->location))
        return cudaErrorInvalidValue;
    if (count > 1 || access->flags != CU_MEM_ACCESS_FLAGS_PROT_READWRITE ||
        process.gpu_of_device[access->location.id] != self->gpu)
        return violation(cudaErrorNotSupported,
                         "cuMemSetAccess is simulated for full access by its own GPU only");
    self->is_inaccessible = false;
    return cudaSuccess;
}

static CUresult set_access(CUdeviceptr address, size_t size, const CUmemAccessDesc *access, size_t count)
{
    return (CUresult)NAMED_CALL("cuMemSetAccess", grant(address, size, access, count));
}

void *virtual_memory_function(const char *symbol)
{
    static const struct {
        const char *name;
        void *function;
    } functions[] = {{"cuMemGetAllocationGranularity", get_granularity},
                     {"cuMemAddressReserve", reserve_addresses},
                     {"cuMemCreate", create},
                     {"cuMemMap", map},
                     {"cuMemSetAccess", set_access}};
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++)
        if (strcmp(symbol, functions[i].name) == 0)
            return functions[i].function;
    return NULL;
}
