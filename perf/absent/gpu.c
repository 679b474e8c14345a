/* Stands in for gpu/ in a build without CUDA. */
#include "perf/loop/place.h"

shmccl_status place_open_gpu(int device, struct place *place)
{
    (void)place;
    return error_set(SHMCCL_ERR_UNSUPPORTED, "cannot use device %d: this build has no CUDA", device);
}
