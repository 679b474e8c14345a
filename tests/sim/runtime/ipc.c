/* Device memory shared between processes. */
#include "runtime/call.h"
#include "runtime/memory.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

typedef struct {
    uint64_t checksum;
    uint32_t exporter;
    int gpu;
    storage_address storage;
} handle_contents;

static_assert(sizeof(handle_contents) <= sizeof(cudaIpcMemHandle_t), "a handle has 64 bytes");

static uint64_t checksum_of(const handle_contents *contents)
{
    const unsigned char *bytes = (const unsigned char *)contents;
    uint64_t sum = 1;
    for (size_t i = sizeof contents->checksum; i < sizeof *contents; i++)
        sum = sum * 1000003 + bytes[i];
    return sum;
}

static cudaError_t export_memory(cudaIpcMemHandle_t *handle, void *pointer)
{
    if (!process.box.ipc_export)
        return cudaErrorNotSupported;
    region *self = region_at(pointer);
    if (!handle || !self || self->kind != REGION_DEVICE)
        return cudaErrorInvalidValue;
    if (self->base != (uintptr_t)pointer)
        return violation(cudaErrorInvalidValue,
                         "cudaIpcGetMemHandle of a pointer %" PRIu64 " bytes into its allocation; "
                         "real CUDA would export the allocation's start",
                         (uintptr_t)pointer - self->base);
    self->is_exported = true;
    handle_contents contents = {
        .exporter = process.serial, .gpu = self->gpu, .storage = self->storage.address};
    contents.checksum = checksum_of(&contents);
    memset(handle, 0, sizeof *handle);
    memcpy(handle, &contents, sizeof contents);
    return cudaSuccess;
}

static region *find_import(const storage_address *address)
{
    size_t position = 0;
    for (region *each; (each = regions_next(&position, REGION_IMPORTED));)
        if (each->context == current_gpu() && each->storage.address.file_inode == address->file_inode &&
            each->storage.address.offset == address->offset)
            return each;
    return NULL;
}

static cudaError_t open_handle(void **pointer, const cudaIpcMemHandle_t *handle, unsigned flags)
{
    if (!pointer || flags != cudaIpcMemLazyEnablePeerAccess)
        return cudaErrorInvalidValue;
    cudaError_t error = memory_call_begin(only_current_gpu());
    if (error)
        return error;
    handle_contents contents;
    memcpy(&contents, handle, sizeof contents);
    if (!process.box.ipc_open || contents.checksum != checksum_of(&contents))
        return cudaErrorInvalidResourceHandle;
    if (contents.exporter == process.serial)
        return cudaErrorDeviceUninitialized;
    if (contents.gpu != current_gpu() && !link_set_has(&process.box.p2p, current_gpu(), contents.gpu))
        return cudaErrorPeerAccessUnsupported;

    region *self = find_import(&contents.storage);
    if (!self) {
        region model = {.kind = REGION_IMPORTED, .size = contents.storage.size, .gpu = contents.gpu};
        error = storage_open(&model.storage, &contents.storage);
        if (error)
            return error;
        model.bytes = model.storage.bytes;
        self = region_add(&model);
    }
    self->open_count++;
    *pointer = (void *)self->base;
    return cudaSuccess;
}

/* The region goes at once, since the exporter may free the memory next. Pending work that uses it faults. */
static cudaError_t close_handle(void *pointer)
{
    cudaError_t error = memory_call_begin(only_current_gpu());
    if (error)
        return error;
    region *self = region_based_at(pointer, REGION_IMPORTED);
    if (!self)
        return cudaErrorInvalidValue;
    if (--self->open_count == 0)
        region_remove(self);
    return cudaSuccess;
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *pointer)
{
    return CALL(export_memory(handle, pointer));
}

cudaError_t cudaIpcOpenMemHandle(void **pointer, cudaIpcMemHandle_t handle, unsigned flags)
{
    return CALL(open_handle(pointer, &handle, flags));
}

cudaError_t cudaIpcCloseMemHandle(void *pointer)
{
    return CALL(close_handle(pointer));
}
