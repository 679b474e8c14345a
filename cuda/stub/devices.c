#include "cuda/devices.h"

shmccl_status devices_list(struct card cards[MACHINE_MAX_GPUS], int *count)
{
    (void)cards;
    *count = 0;
    return SHMCCL_OK;
}
