/* Times the link between the GPUs and the host, for the cost model. */
#pragma once

#include "cuda/collective/copy_engines.h"

/*
 * Collective, once the routes are proven. Gives the fabric the slowest rank's figures, or else the setting's.
 * A process times a device only once, unless a later communicator keeps more GPUs busy.
 */
shmccl_status measure_link(struct gpu_context *context, struct copy_transport *copy);
