#include "tools/common/gpu/inventory.h"

#include "base/numbers.h"
#include "cuda/devices.h"
#include "cuda/runtime/runtime.h"
#include "tools/common/loop/memory.h"

#include <stdio.h>
#include <sys/mman.h>

static shmccl_status read_device(int number, int count, struct device *device)
{
    int has_watchdog, mode;
    CUDA_TRY(cudaDeviceGetAttribute(&device->pci_domain, cudaDevAttrPciDomainId, number));
    CUDA_TRY(cudaDeviceGetAttribute(&device->pci_bus, cudaDevAttrPciBusId, number));
    CUDA_TRY(cudaDeviceGetAttribute(&device->pci_device, cudaDevAttrPciDeviceId, number));
    CUDA_TRY(cudaDeviceGetAttribute(&has_watchdog, cudaDevAttrKernelExecTimeout, number));
    CUDA_TRY(cudaDeviceGetAttribute(&mode, cudaDevAttrComputeMode, number));
    device->has_watchdog = has_watchdog;
    device->is_exclusive = mode == cudaComputeModeExclusiveProcess;
    for (int peer = 0; peer < count; peer++) {
        int can_access = 0;
        if (peer != number)
            CUDA_TRY(cudaDeviceCanAccessPeer(&can_access, number, peer));
        device->claimed_peers |= can_access ? rank_bit(peer) : 0;
    }
    return SHMCCL_OK;
}

shmccl_status inventory_read(void *data)
{
    struct inventory *inventory = data;
    int count = 0;
    inventory->runtime_version = CUDART_VERSION;
    cudaDriverGetVersion(&inventory->driver_version);
    cudaError_t error = cudaGetDeviceCount(&count);
    if (error != cudaSuccess || count == 0) {
        inventory->error = error == cudaErrorNoDevice ? 0 : (int)error;
        /* Without any driver, the runtime complains of an old one. */
        snprintf(inventory->why_none.text, sizeof inventory->why_none.text, "%s",
                 inventory->driver_version ? cudaGetErrorString(error ? error : cudaErrorNoDevice)
                                           : "no NVIDIA driver is loaded");
        return SHMCCL_OK;
    }

    struct card cards[MACHINE_MAX_GPUS];
    TRY(devices_list(cards, &count));
    count = smaller(count, SHMCCL_MAX_GPU_RANKS);
    for (int number = 0; number < count; number++) {
        inventory->devices[number].card = cards[number];
        inventory->is_simulated |= is_simulated_name(cards[number].name);
        TRY(read_device(number, count, &inventory->devices[number]));
    }
    inventory->count = count;
    return SHMCCL_OK;
}

shmccl_status inventory_try_pinning(void *data)
{
    uint64_t *bytes = data;
    void *memory = mmap(NULL, *bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return error_system("cannot map %s", phrase_bytes(*bytes).text);
    for (;; *bytes /= 2) {
        cudaError_t error =
            cudaHostRegister(memory, *bytes, cudaHostRegisterPortable | cudaHostRegisterMapped);
        if (error != cudaErrorMemoryAllocation || *bytes <= MIB)
            return cuda_status(error, "cudaHostRegister");
    }
}
