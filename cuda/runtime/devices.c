#include "cuda/devices.h"

#include "base/numbers.h"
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
