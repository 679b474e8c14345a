#include "runtime/peer.h"

#include "runtime/call.h"
#include "runtime/memory.h"

#include <string.h>

enum {
    MAX_PEERS = 8,
    CORRUPTION_STRIDE = 64
};

static _Atomic gpu_set enabled_from[BOX_MAX_GPUS];

bool is_on_other_gpu(int gpu, const region *target)
{
    return target->kind & REGIONS_ON_DEVICE && target->gpu != gpu;
}

const char *why_unreachable(int gpu, const region *target)
{
    if (target->kind == REGION_REGISTERED)
        return "that is the host's address of registered memory; ask cudaHostGetDevicePointer for the "
               "device's";
    if (target->kind == REGION_IMPORTED)
        return target->context == gpu ? NULL : "that IPC handle was opened with another device current";
    if (!is_on_other_gpu(gpu, target))
        return NULL;
    if (target->kind == REGION_VIRTUAL)
        return "cuMemSetAccess has not given this GPU access to it";
    if (target->kind == REGION_POOL)
        return "that is another GPU's stream-ordered memory, which peer access does not cover";
    return gpu_set_has(enabled_from[gpu], target->gpu)
               ? NULL
               : "that is another GPU's memory, and peer access to it is not enabled";
}

bool is_seen_by_others(const region *target)
{
    bool is_seen = target->is_exported || target->kind == REGION_IMPORTED;
    for (uint64_t gpu = 0; gpu < process.box.gpus; gpu++)
        is_seen = is_seen || gpu_set_has(enabled_from[gpu], target->gpu);
    return is_seen;
}

link_behaviour link_behaviour_at(int from, int to, uint64_t address)
{
    const box *options = &process.box;
    bool varies = link_set_has(&options->drop_writes, from, to);
    return (link_behaviour){
        .drops_writes = link_set_has(&options->lose_writes, from, to) || (varies && address & LINK_PAGE_SIZE),
        .corrupts_writes = link_set_has(&options->corrupt_writes, from, to),
        .reads_ones = link_set_has(&options->read_ones, from, to),
        .hangs = link_set_has(&options->hang, from, to),
        .varies = varies,
    };
}

void link_write(link_behaviour link, char *destination, const char *source, size_t size)
{
    if (link.drops_writes)
        return;
    memmove(destination, source, size);
    for (size_t i = 0; link.corrupts_writes && i < size; i += CORRUPTION_STRIDE)
        destination[i] ^= 0x10;
}

void peer_access_reset(int gpu)
{
    for (int other = 0; other < BOX_MAX_GPUS; other++)
        enabled_from[other] &= other == gpu ? 0 : ~(1U << gpu);
}

static bool claims_access(int device, int peer)
{
    return link_set_has(&process.box.p2p, process.gpu_of_device[device], process.gpu_of_device[peer]);
}

static cudaError_t can_access_peer(int *can_access, int device, int peer)
{
    if (!is_device(device) || !is_device(peer))
        return cudaErrorInvalidDevice;
    return SET_OUTPUT(can_access, claims_access(device, peer));
}

static cudaError_t get_attribute(int *value, enum cudaDeviceP2PAttr attribute, int device, int peer)
{
    if (!is_device(device) || !is_device(peer) || device == peer)
        return cudaErrorInvalidDevice;
    if (attribute < cudaDevP2PAttrPerformanceRank || attribute > cudaDevP2PAttrCudaArrayAccessSupported)
        return cudaErrorInvalidValue;
    return SET_OUTPUT(value, attribute == cudaDevP2PAttrAccessSupported && claims_access(device, peer));
}

static cudaError_t enable(int peer, unsigned flags)
{
    if (flags)
        return cudaErrorInvalidValue;
    if (!is_device(peer) || peer == current_device)
        return cudaErrorInvalidDevice;
    if (!claims_access(current_device, peer))
        return cudaErrorPeerAccessUnsupported;
    cudaError_t error = memory_call_begin(only_current_gpu());
    if (error)
        return error;
    _Atomic gpu_set *enabled = &enabled_from[current_gpu()];
    if (gpu_set_has(*enabled, process.gpu_of_device[peer]))
        return cudaErrorPeerAccessAlreadyEnabled;
    if (__builtin_popcount(*enabled) == MAX_PEERS)
        return cudaErrorTooManyPeers;
    *enabled |= 1U << process.gpu_of_device[peer];
    return cudaSuccess;
}

static cudaError_t disable(int peer)
{
    cudaError_t error = is_device(peer) ? memory_call_begin(only_current_gpu()) : cudaErrorInvalidDevice;
    if (error)
        return error;
    _Atomic gpu_set *enabled = &enabled_from[current_gpu()];
    if (!gpu_set_has(*enabled, process.gpu_of_device[peer]))
        return cudaErrorPeerAccessNotEnabled;
    *enabled &= ~(1U << process.gpu_of_device[peer]);
    return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int *can_access, int device, int peer)
{
    return CALL(can_access_peer(can_access, device, peer));
}

cudaError_t cudaDeviceGetP2PAttribute(int *value, enum cudaDeviceP2PAttr attribute, int device, int peer)
{
    return CALL(get_attribute(value, attribute, device, peer));
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags)
{
    return CALL(enable(peer, flags));
}

cudaError_t cudaDeviceDisablePeerAccess(int peer)
{
    return CALL(disable(peer));
}

/* A pointer's attributes tell, among other things, whether the current GPU can address it. */
static cudaError_t describe(struct cudaPointerAttributes *attributes, const void *pointer)
{
    if (!attributes)
        return cudaErrorInvalidValue;
    const region *self = region_at(pointer);
    *attributes = (struct cudaPointerAttributes){.device = cudaInvalidDeviceId};
    if (!self) {
        attributes->hostPointer = (void *)pointer;
        return cudaSuccess;
    }
    uint64_t offset = (uintptr_t)pointer - self->base;
    int device = device_of_gpu(self->gpu);
    attributes->device = device < 0 ? device_of_gpu(self->context) : device;
    if (!is_on_other_gpu(current_gpu(), self) || !why_unreachable(current_gpu(), self))
        attributes->devicePointer = (void *)((self->alias ? self->alias : self)->base + offset);
    if (self->kind & REGIONS_ON_DEVICE) {
        attributes->type = cudaMemoryTypeDevice;
    } else {
        attributes->type = self->kind == REGION_MANAGED ? cudaMemoryTypeManaged : cudaMemoryTypeHost;
        attributes->hostPointer = self->bytes + offset;
    }
    return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *pointer)
{
    return CALL(describe(attributes, pointer));
}
