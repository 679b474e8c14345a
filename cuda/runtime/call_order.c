#include "cuda/runtime/call_order.h"

/* The event is recorded once, since a graph may wait for it before any call has. */
shmccl_status call_order_open(struct call_order *order, cudaStream_t any_stream)
{
    TRY(cuda_create_events(&order->last_call, 1));
    TRY(cuda_create_events(&order->last_call_in_graph, 1));
    TRY(cuda_create_events(&order->handover, 1));
    return CUDA_CHECK(cudaEventRecord(order->last_call, any_stream));
}

void call_order_close(struct call_order *order)
{
    cuda_destroy_events((cudaEvent_t[]){order->last_call, order->last_call_in_graph, order->handover}, 3);
}

static shmccl_status find_capture(cudaStream_t stream, unsigned long long *capture)
{
    enum cudaStreamCaptureStatus status;
#if CUDART_VERSION >= 13000
    return CUDA_CHECK(cudaStreamGetCaptureInfo(stream, &status, capture, NULL, NULL, NULL, NULL));
#else
    return CUDA_CHECK(cudaStreamGetCaptureInfo(stream, &status, capture, NULL, NULL, NULL));
#endif
}

/* A graph waits for the event and records it at each replay. Within one capture, a plain edge does. */
shmccl_status call_order_begin(struct call_order *order, cudaStream_t stream, bool is_captured)
{
    if (!is_captured)
        return CUDA_CHECK(cudaStreamWaitEvent(stream, order->last_call, 0));
    unsigned long long capture;
    TRY(find_capture(stream, &capture));
    if (order->has_captured && capture == order->last_capture)
        return CUDA_CHECK(cudaStreamWaitEvent(stream, order->last_call_in_graph, 0));
    order->has_captured = true;
    order->last_capture = capture;
    return CUDA_CHECK(cudaStreamWaitEvent(stream, order->last_call, cudaEventWaitExternal));
}

shmccl_status call_order_end(const struct call_order *order, cudaStream_t stream, bool is_captured)
{
    if (!is_captured)
        return CUDA_CHECK(cudaEventRecord(order->last_call, stream));
    CUDA_TRY(cudaEventRecordWithFlags(order->last_call, stream, cudaEventRecordExternal));
    return CUDA_CHECK(cudaEventRecord(order->last_call_in_graph, stream));
}

shmccl_status call_order_hand_over(const struct call_order *order, cudaStream_t from, cudaStream_t to)
{
    CUDA_TRY(cudaEventRecord(order->handover, from));
    return CUDA_CHECK(cudaStreamWaitEvent(to, order->handover, 0));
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

shmccl_status call_order_query(const struct call_order *order, int device, bool *is_idle)
{
    struct query query = {.event = order->last_call};
    shmccl_status status = cuda_run_on_thread(device, query_event, &query);
    *is_idle = !query.is_pending;
    return status;
}
