#include "cuda/runtime/call_order.h"

#include <stdlib.h>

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

/* A capture, as one of its streams stands in it. */
struct capture {
    unsigned long long id;
    cudaGraph_t graph;
    const cudaGraphNode_t *last_nodes;
    size_t last_node_count;
};

static shmccl_status find_capture(cudaStream_t stream, struct capture *capture)
{
    enum cudaStreamCaptureStatus status;
#if CUDART_VERSION >= 13000
    const cudaGraphEdgeData *edges;
    return CUDA_CHECK(cudaStreamGetCaptureInfo(stream, &status, &capture->id, &capture->graph,
                                               &capture->last_nodes, &edges, &capture->last_node_count));
#else
    return CUDA_CHECK(cudaStreamGetCaptureInfo(stream, &status, &capture->id, &capture->graph,
                                               &capture->last_nodes, &capture->last_node_count));
#endif
}

/* A graph waits for the event and records it at each replay. Within one capture, a plain edge does. */
shmccl_status call_order_begin(struct call_order *order, cudaStream_t stream, bool is_captured)
{
    if (!is_captured)
        return CUDA_CHECK(cudaStreamWaitEvent(stream, order->last_call, 0));
    struct capture capture;
    TRY(find_capture(stream, &capture));
    if (order->has_captured && capture.id == order->last_capture)
        return CUDA_CHECK(cudaStreamWaitEvent(stream, order->last_call_in_graph, 0));
    order->has_captured = true;
    order->last_capture = capture.id;
    order->last_record = NULL;
    return CUDA_CHECK(cudaStreamWaitEvent(stream, order->last_call, cudaEventWaitExternal));
}

/* The record is a node beside the stream, so the program's next kernel does not wait for it. */
static shmccl_status add_record_node(struct call_order *order, const struct capture *capture)
{
    size_t count = capture->last_node_count;
    cudaGraphNode_t *earlier = calloc(count + 1, sizeof(cudaGraphNode_t));
    if (!earlier)
        return error_system("cannot add a call to a graph");
    for (size_t index = 0; index < count; index++)
        earlier[index] = capture->last_nodes[index];
    earlier[count] = order->last_record;
    shmccl_status status = CUDA_CHECK(cudaGraphAddEventRecordNode(
        &order->last_record, capture->graph, earlier, count + (earlier[count] != NULL), order->last_call));
    free((void *)earlier);
    return status;
}

shmccl_status call_order_end(struct call_order *order, cudaStream_t stream, bool is_captured)
{
    if (!is_captured)
        return CUDA_CHECK(cudaEventRecord(order->last_call, stream));
    struct capture capture;
    TRY(find_capture(stream, &capture));
    TRY(add_record_node(order, &capture));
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
