/* The GPUs that this process can use, in CUDA's order. This header needs no CUDA header. */
#pragma once

#include "topo/machine.h"

/* There are none without a driver, or in a build without CUDA. It makes no context on any of them. */
shmccl_status devices_list(struct card cards[MACHINE_MAX_GPUS], int *count);
