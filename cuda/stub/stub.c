/* A build without CUDA. It has no device to attach, so the functions that need one are never reached. */
#include "cuda/devices.h"
#include "cuda/gpu.h"
#include "cuda/side_stream.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters)

#define REFUSES(function)                                                                              \
    shmccl_status function                                                                             \
    {                                                                                                  \
        return error_set(                                                                              \
            SHMCCL_ERR_UNSUPPORTED,                                                                    \
            "this shmccl was built without CUDA; install its wheel, or build it with a CUDA toolkit"); \
    }
#define RETURNS(value, function) \
    function                     \
    {                            \
        return value;            \
    }

shmccl_status devices_list(struct card cards[MACHINE_MAX_GPUS], int *count)
{
    *count = 0;
    return SHMCCL_OK;
}

/* clang-format off */
RETURNS(0, int shmccl_device_count(void))
REFUSES(gpu_check_device(int device))
REFUSES(gpu_attach(struct team *team, int device, struct gpu **gpu))
RETURNS(, void gpu_detach(struct gpu *gpu))
RETURNS(-1, int gpu_device(const struct gpu *gpu))
RETURNS(0, size_t gpu_device_bytes(const struct gpu *gpu))
RETURNS(NULL, const struct fabric *gpu_fabric(const struct gpu *gpu))
REFUSES(gpu_check_stream(struct gpu *gpu, shmccl_stream stream, struct stream_facts *facts))
REFUSES(gpu_check_buffer(struct gpu *gpu, const char *name, const void *buffer, bool is_captured))
RETURNS(, void gpu_prepare(struct gpu *gpu, struct call *call, struct task *task))
RETURNS(, void gpu_hold_stream(struct gpu *gpu, shmccl_stream stream))
RETURNS(, void gpu_fail_dependents(struct gpu *gpu))
RETURNS(, void gpu_run_past_holds(void (*work)(void *), void *argument))
REFUSES(gpu_synchronize(struct gpu *gpu, shmccl_stream stream))
REFUSES(gpu_query(struct gpu *gpu, bool *is_idle))
REFUSES(gpu_batch_add(struct gpu_batch *batch, const struct message *message, bool is_captured))
RETURNS(, void gpu_prepare_batch(struct gpu *gpu, struct gpu_batch *batch, struct task *task))
REFUSES(gpu_conclude_batch(void *work))

REFUSES(side_stream_create(int device, shmccl_stream callers, struct side_stream **side_stream))
RETURNS(, void side_stream_destroy(struct side_stream *side_stream))
REFUSES(side_stream_allocate(const struct side_stream *side_stream, size_t bytes, void **memory))
RETURNS(, void side_stream_free(const struct side_stream *side_stream, void *memory))
REFUSES(side_stream_zero(const struct side_stream *side_stream, void *memory, size_t bytes))
RETURNS(NULL, shmccl_stream side_stream_handle(const struct side_stream *side_stream))
REFUSES(side_stream_follow_caller(const struct side_stream *side_stream))
/* clang-format on */

// NOLINTEND(misc-unused-parameters)
