#include "runtime/properties.h"

#include "runtime/call.h"

#include <limits.h>
#include <stddef.h>
#include <string.h>
#include <strings.h>

/* One row serves both cudaDeviceGetAttribute and cudaGetDeviceProperties. */
typedef struct {
    enum cudaDeviceAttr attribute;
    int value;
    size_t offset, size; /* of the field in cudaDeviceProp; 0 if there is none */
} property;

#define FIELD(name) offsetof(struct cudaDeviceProp, name), sizeof(((struct cudaDeviceProp *)NULL)->name)
#define NO_FIELD 0, 0

static const property common_properties[] = {
    {cudaDevAttrMaxThreadsPerBlock, MAX_THREADS_PER_BLOCK, FIELD(maxThreadsPerBlock)},
    {cudaDevAttrMaxBlockDimX, MAX_THREADS_PER_BLOCK, FIELD(maxThreadsDim[0])},
    {cudaDevAttrMaxBlockDimY, MAX_THREADS_PER_BLOCK, FIELD(maxThreadsDim[1])},
    {cudaDevAttrMaxBlockDimZ, MAX_BLOCK_DEPTH, FIELD(maxThreadsDim[2])},
    {cudaDevAttrMaxGridDimX, INT_MAX, FIELD(maxGridSize[0])},
    {cudaDevAttrMaxGridDimY, MAX_GRID_HEIGHT, FIELD(maxGridSize[1])},
    {cudaDevAttrMaxGridDimZ, MAX_GRID_HEIGHT, FIELD(maxGridSize[2])},
    {cudaDevAttrMaxSharedMemoryPerBlock, SHARED_BYTES_PER_BLOCK, FIELD(sharedMemPerBlock)},
    {cudaDevAttrMaxSharedMemoryPerBlockOptin, SHARED_BYTES_ON_REQUEST, FIELD(sharedMemPerBlockOptin)},
    {cudaDevAttrMaxSharedMemoryPerMultiprocessor, SHARED_BYTES_PER_MULTIPROCESSOR,
     FIELD(sharedMemPerMultiprocessor)},
    {cudaDevAttrMaxThreadsPerMultiProcessor, MAX_THREADS_PER_MULTIPROCESSOR,
     FIELD(maxThreadsPerMultiProcessor)},
    {cudaDevAttrMaxBlocksPerMultiprocessor, MAX_BLOCKS_PER_MULTIPROCESSOR, FIELD(maxBlocksPerMultiProcessor)},
    {cudaDevAttrTotalConstantMemory, 64 << 10, FIELD(totalConstMem)},
    {cudaDevAttrWarpSize, 32, FIELD(warpSize)},
    {cudaDevAttrMaxPitch, INT_MAX, FIELD(memPitch)},
    {cudaDevAttrMaxRegistersPerBlock, 64 << 10, FIELD(regsPerBlock)},
    {cudaDevAttrMaxRegistersPerMultiprocessor, 64 << 10, FIELD(regsPerMultiprocessor)},
    {cudaDevAttrGlobalMemoryBusWidth, 384, FIELD(memoryBusWidth)},
    {cudaDevAttrL2CacheSize, 6 << 20, FIELD(l2CacheSize)},
    {cudaDevAttrAsyncEngineCount, 2, FIELD(asyncEngineCount)},
    {cudaDevAttrCanMapHostMemory, 1, FIELD(canMapHostMemory)},
    {cudaDevAttrConcurrentKernels, 1, FIELD(concurrentKernels)},
    {cudaDevAttrUnifiedAddressing, 1, FIELD(unifiedAddressing)},
    {cudaDevAttrStreamPrioritiesSupported, 1, FIELD(streamPrioritiesSupported)},
    {cudaDevAttrManagedMemory, 1, FIELD(managedMemory)},
    {cudaDevAttrConcurrentManagedAccess, 1, FIELD(concurrentManagedAccess)},
    {cudaDevAttrComputePreemptionSupported, 1, FIELD(computePreemptionSupported)},
    {cudaDevAttrHostRegisterReadOnlySupported, 1, FIELD(hostRegisterReadOnlySupported)},
    {cudaDevAttrMemoryPoolsSupported, 1, FIELD(memoryPoolsSupported)},
    {cudaDevAttrGpuOverlap, 1, NO_FIELD},
    {cudaDevAttrClockRate, 1000000, NO_FIELD},
    {cudaDevAttrMemoryClockRate, 1000000, NO_FIELD},
    {(enum cudaDeviceAttr)122, 1, NO_FIELD}, /* the driver's: 64-bit stream operations */
    {(enum cudaDeviceAttr)123, 1, NO_FIELD}, /* the driver's: stream waits with NOR */
};

enum {
    COMMON_PROPERTIES = sizeof common_properties / sizeof *common_properties,
    GPU_PROPERTIES = 8,
    ALL_PROPERTIES = COMMON_PROPERTIES + GPU_PROPERTIES
};

static void list_properties(int gpu, property table[ALL_PROPERTIES])
{
    const box *options = &process.box;
    const property own[GPU_PROPERTIES] = {
        {cudaDevAttrComputeCapabilityMajor, (int)options->compute_capability / 10, FIELD(major)},
        {cudaDevAttrComputeCapabilityMinor, (int)options->compute_capability % 10, FIELD(minor)},
        {cudaDevAttrMultiProcessorCount, (int)options->multiprocessors, FIELD(multiProcessorCount)},
        {cudaDevAttrPciDomainId, (int)options->bus_ids[gpu].domain, FIELD(pciDomainID)},
        {cudaDevAttrPciBusId, (int)options->bus_ids[gpu].bus, FIELD(pciBusID)},
        {cudaDevAttrPciDeviceId, (int)options->bus_ids[gpu].device, FIELD(pciDeviceID)},
        {cudaDevAttrHostRegisterSupported, options->host_register, FIELD(hostRegisterSupported)},
        {cudaDevAttrKernelExecTimeout, gpu_set_has(options->display, gpu), NO_FIELD},
    };
    memcpy(table, common_properties, sizeof common_properties);
    memcpy(table + COMMON_PROPERTIES, own, sizeof own);
}

/* What is not listed is 0: the card lacks that feature. */
static cudaError_t get_attribute(int *value, enum cudaDeviceAttr attribute, int device)
{
    if (!is_device(device))
        return cudaErrorInvalidDevice;
    if (attribute < cudaDevAttrMaxThreadsPerBlock || attribute >= cudaDevAttrMax)
        return cudaErrorInvalidValue;
    property table[ALL_PROPERTIES];
    list_properties(process.gpu_of_device[device], table);
    for (int i = 0; i < ALL_PROPERTIES; i++)
        if (table[i].attribute == attribute)
            return SET_OUTPUT(value, table[i].value);
    return SET_OUTPUT(value, 0);
}

static cudaError_t get_properties(struct cudaDeviceProp *properties, int device)
{
    if (!is_device(device) || !properties)
        return properties ? cudaErrorInvalidDevice : cudaErrorInvalidValue;
    int gpu = process.gpu_of_device[device];
    *properties = (struct cudaDeviceProp){.uuid = gpu_uuid(gpu), .totalGlobalMem = process.box.memory};
    snprintf(properties->name, sizeof properties->name, "%s (simulated)", process.box.name);
    property table[ALL_PROPERTIES];
    list_properties(gpu, table);
    for (int i = 0; i < ALL_PROPERTIES; i++) {
        void *field = (char *)properties + table[i].offset;
        if (table[i].size == sizeof(int))
            *(int *)field = table[i].value;
        else if (table[i].size == sizeof(size_t))
            *(size_t *)field = table[i].value;
    }
    return cudaSuccess;
}

static cudaError_t get_bus_id(char *text, int size, int device)
{
    if (!is_device(device))
        return cudaErrorInvalidDevice;
    if (!text || size <= 0)
        return cudaErrorInvalidValue;
    const bus_id *id = &process.box.bus_ids[process.gpu_of_device[device]];
    snprintf(text, size, "%04X:%02X:%02X.0", id->domain, id->bus, id->device);
    return cudaSuccess;
}

/* The domain, or the function, may be left out. */
static cudaError_t find_by_bus_id(int *found, const char *wanted)
{
    if (!wanted)
        return cudaErrorInvalidValue;
    for (int device = 0; device < process.device_count; device++) {
        char text[32];
        get_bus_id(text, sizeof text, device);
        bool matches = strcasecmp(wanted, text) == 0 || strcasecmp(wanted, text + strlen("0000:")) == 0;
        text[strcspn(text, ".")] = 0;
        if (matches || strcasecmp(wanted, text) == 0)
            return SET_OUTPUT(found, device);
    }
    return cudaErrorInvalidDevice;
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device)
{
    return CALL(get_attribute(value, attribute, device));
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device)
{
    return CALL(get_properties(properties, device));
}

cudaError_t cudaDeviceGetPCIBusId(char *text, int size, int device)
{
    return CALL(get_bus_id(text, size, device));
}

cudaError_t cudaDeviceGetByPCIBusId(int *device, const char *text)
{
    return CALL(find_by_bus_id(device, text));
}
