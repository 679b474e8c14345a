#include "cuda/devices.h"

#include "base/descriptors.h"
#include "base/numbers.h"
#include "cuda/gpu.h"
#include "cuda/runtime/runtime.h"

#include <stdio.h>

shmccl_status devices_list(struct card cards[MACHINE_MAX_GPUS], int *count)
{
    int found = (int)smaller(shmccl_device_count(), MACHINE_MAX_GPUS);
    for (int device = 0; device < found; device++) {
        struct cudaDeviceProp properties;
        struct card *card = &cards[device];
        CUDA_TRY(cudaGetDeviceProperties(&properties, device));
        CUDA_TRY(cudaDeviceGetPCIBusId(card->bus_id, sizeof card->bus_id, device));
        snprintf(card->name, sizeof card->name, "%.*s", NAME_BYTES - 1, properties.name);
    }
    *count = found;
    return SHMCCL_OK;
}

/* This may be the process's first CUDA call, in which the driver opens files and keeps them. */
static cudaError_t count_devices(int *count)
{
    descriptors_reserve_standard();
    cudaError_t error = cudaGetDeviceCount(count);
    descriptors_release_standard();
    if (error != cudaSuccess)
        (void)cudaGetLastError();
    return error;
}

int shmccl_device_count(void)
{
    int count = 0;
    return count_devices(&count) == cudaSuccess ? count : 0;
}

shmccl_status gpu_check_device(int device)
{
    int count = 0;
    cudaError_t error = count_devices(&count);
    if (error != cudaSuccess) {
        return error_set(
            SHMCCL_ERR_UNSUPPORTED, "device %d cannot be used: %s (CUDA error %d)%s", device,
            cudaGetErrorString(error), (int)error,
            error == cudaErrorInsufficientDriver
                ? "; either no NVIDIA driver is installed, or it is older than this build's toolkit"
            : error == cudaErrorInitializationError
                ? "; was this process forked after its parent had used CUDA?"
                : "");
    }
    if (device < 0 || device >= count)
        return error_set(SHMCCL_ERR_ARGUMENT, "device is %d, but this process sees %d GPU%s", device, count,
                         count == 1 ? "" : "s");
    return SHMCCL_OK;
}
