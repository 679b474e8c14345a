#include "cuda/cards.h"

#include "base/numbers.h"

#include <cuda_runtime_api.h>
#include <stdio.h>

shmccl_status cards_list(struct card cards[MACHINE_MAX_GPUS], int *count)
{
    int found = (int)smaller(shmccl_device_count(), MACHINE_MAX_GPUS);
    for (int device = 0; device < found; device++) {
        struct cudaDeviceProp properties;
        struct card *card = &cards[device];
        cudaError_t error = cudaGetDeviceProperties(&properties, device);
        if (error == cudaSuccess)
            error = cudaDeviceGetPCIBusId(card->bus_id, sizeof card->bus_id, device);
        if (error != cudaSuccess) {
            cudaGetLastError();
            return error_set(SHMCCL_ERR_CUDA, "cannot ask about GPU %d: %s", device,
                             cudaGetErrorString(error));
        }
        snprintf(card->name, sizeof card->name, "%.*s", NAME_BYTES - 1, properties.name);
    }
    *count = found;
    return SHMCCL_OK;
}
