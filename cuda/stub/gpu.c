/* A build without CUDA. No device can be attached, so the functions that need one are never reached. */
#include "cuda/gpu.h"

static shmccl_status refuse(void)
{
    return error_set(SHMCCL_ERR_UNSUPPORTED,
                     "this shmccl was built without CUDA; install the CUDA toolkit and build it again");
}

int shmccl_device_count(void)
{
    return 0;
}

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters)

shmccl_status gpu_check_device(int device)
{
    return refuse();
}

shmccl_status gpu_attach(struct team *team, int device, struct gpu **gpu)
{
    return refuse();
}

void gpu_detach(struct gpu *gpu)
{
}

int gpu_device(const struct gpu *gpu)
{
    return -1;
}

const struct fabric *gpu_fabric(const struct gpu *gpu)
{
    return NULL;
}

shmccl_status gpu_check_stream(struct gpu *gpu, shmccl_stream stream, bool *is_captured)
{
    return refuse();
}

shmccl_status gpu_check_buffer(struct gpu *gpu, const char *name, const void *buffer)
{
    return refuse();
}

void gpu_prepare(struct gpu *gpu, struct call *call, struct task *task)
{
}

void gpu_hold_stream(struct gpu *gpu, shmccl_stream stream)
{
}

void gpu_fail_dependents(struct gpu *gpu)
{
    (void)gpu;
}

void gpu_run_past_holds(void (*work)(void *), void *argument)
{
}

shmccl_status gpu_synchronize(struct gpu *gpu, shmccl_stream stream)
{
    return refuse();
}

shmccl_status gpu_batch_add(struct gpu_batch *batch, const struct message *message, bool is_captured)
{
    return refuse();
}

void gpu_prepare_batch(struct gpu *gpu, struct gpu_batch *batch, struct task *task)
{
}

shmccl_status gpu_conclude_batch(void *work)
{
    return refuse();
}

shmccl_status gpu_query(struct gpu *gpu, bool *is_idle)
{
    return refuse();
}

// NOLINTEND(misc-unused-parameters)
