#include "cuda/runtime/context.h"

static shmccl_status find_capture(cudaStream_t stream, unsigned long long *capture)
{
    enum cudaStreamCaptureStatus status;
#if CUDART_VERSION >= 13000
    return CUDA_CHECK(cudaStreamGetCaptureInfo(stream, &status, capture, NULL, NULL, NULL, NULL));
#else
    return CUDA_CHECK(cudaStreamGetCaptureInfo(stream, &status, capture, NULL, NULL, NULL));
#endif
}

/* A graph waits for the chain and records it each time that it is replayed, so replays and eager calls can
 * mix. */
shmccl_status chain_begin(struct gpu *gpu, cudaStream_t stream, bool is_captured)
{
    if (!is_captured)
        return CUDA_CHECK(cudaStreamWaitEvent(stream, gpu->events[EVENT_CHAIN], 0));
    unsigned long long capture;
    TRY(find_capture(stream, &capture));
    if (gpu->has_captured && capture == gpu->last_capture)
        return CUDA_CHECK(cudaStreamWaitEvent(stream, gpu->events[EVENT_CHAIN_IN_GRAPH], 0));
    gpu->has_captured = true;
    gpu->last_capture = capture;
    return CUDA_CHECK(cudaStreamWaitEvent(stream, gpu->events[EVENT_CHAIN], cudaEventWaitExternal));
}

shmccl_status chain_end(struct gpu *gpu, cudaStream_t stream, bool is_captured)
{
    if (!is_captured)
        return CUDA_CHECK(cudaEventRecord(gpu->events[EVENT_CHAIN], stream));
    CUDA_TRY(cudaEventRecordWithFlags(gpu->events[EVENT_CHAIN], stream, cudaEventRecordExternal));
    return CUDA_CHECK(cudaEventRecord(gpu->events[EVENT_CHAIN_IN_GRAPH], stream));
}

shmccl_status chain_hand_over(const struct gpu *gpu, cudaStream_t from, cudaStream_t to)
{
    CUDA_TRY(cudaEventRecord(gpu->events[EVENT_HANDOVER], from));
    return CUDA_CHECK(cudaStreamWaitEvent(to, gpu->events[EVENT_HANDOVER], 0));
}

struct query {
    cudaEvent_t event;
    bool is_pending;
};

static shmccl_status query_event(void *argument)
{
    struct query *query = argument;
    cudaError_t error = cudaEventQuery(query->event);
    query->is_pending = error == cudaErrorNotReady;
    return query->is_pending ? SHMCCL_OK : cuda_status(error, "cudaEventQuery");
}

shmccl_status chain_query(const struct gpu *gpu, bool *is_idle)
{
    struct query query = {.event = gpu->events[EVENT_CHAIN]};
    shmccl_status status = cuda_run_on_thread(gpu->device, query_event, &query);
    *is_idle = !query.is_pending;
    return status;
}
