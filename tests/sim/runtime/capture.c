#include "runtime/capture.h"

#include "runtime/call.h"

#include <stdlib.h>

struct capture {
    LIST_ENTRY(capture) link;
    uint64_t id;
    enum cudaStreamCaptureMode mode;
    pthread_t thread;
    const stream *origin;
    graph *graph;
    bool is_invalid;
};

static LIST_HEAD(, capture) captures;
static uint64_t last_id;
static _Thread_local enum cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

static capture *find(capture_point point)
{
    capture *each;
    LIST_FOREACH (each, &captures, link)
        if (each->id == point.capture_id)
            return each;
    return NULL;
}

bool capture_is_building(const graph *unfinished)
{
    const capture *each;
    LIST_FOREACH (each, &captures, link)
        if (each->graph == unfinished)
            return true;
    return false;
}

static void free_reported_arrays(stream *asked)
{
    free(asked->reported_nodes);
    free(asked->reported_edges);
    asked->reported_nodes = asked->reported_edges = NULL;
}

static void stop_capturing(stream *leaving)
{
    free_reported_arrays(leaving);
    leaving->capture = NULL;
}

void capture_add(stream *target, operation *work, int also_after)
{
    free_reported_arrays(target);
    target->capture_tail = graph_add(target->capture->graph, work, target->capture_tail, also_after);
}

capture_point capture_point_of(const stream *capturing)
{
    return (capture_point){capturing->capture->id, capturing->capture_tail};
}

cudaError_t capture_invalidate(capture *self, cudaError_t error)
{
    if (self && !self->is_invalid) {
        report("%s invalidates a stream capture (%s)", call_name(), cudaGetErrorName(error));
        self->is_invalid = true;
    }
    return error;
}

cudaError_t capture_invalidate_at(capture_point point, cudaError_t error)
{
    return capture_invalidate(find(point), error);
}

cudaError_t capture_wait(stream *waiting, capture_point point)
{
    capture *self = find(point);
    if (!self)
        return capture_invalidate(waiting->capture, cudaErrorCapturedEvent);
    if (stream_is_legacy(waiting))
        return capture_invalidate(self, cudaErrorStreamCaptureImplicit);
    if (waiting->capture && waiting->capture != self)
        return capture_invalidate(self, capture_invalidate(waiting->capture, cudaErrorStreamCaptureMerge));
    if (waiting->capture) {
        capture_add(waiting, operation_create(&marker_type, waiting->gpu, 0), point.node);
    } else {
        waiting->capture = self;
        waiting->capture_tail = point.node;
    }
    return cudaSuccess;
}

/* Ends a capture for all its streams. Its graph is left to the caller. */
static void remove_capture(capture *self)
{
    stream *each;
    LIST_FOREACH (each, &all_streams, link)
        if (each->capture == self)
            stop_capturing(each);
    LIST_REMOVE(self, link);
    free(self);
}

void capture_leave(stream *leaving)
{
    capture *self = leaving->capture;
    stop_capturing(leaving);
    if (self && self->origin == leaving) {
        graph_free(self->graph);
        remove_capture(self);
    }
}

/* If `used` is the legacy stream: a capturing stream that it would implicitly synchronise with. Else NULL. */
static const stream *implicitly_synced_capture(const stream *used)
{
    if (LIST_EMPTY(&captures) || !stream_is_legacy(used))
        return NULL;
    const stream *each;
    LIST_FOREACH (each, &all_streams, link)
        if (each->capture && stream_syncs_with_legacy(used, each))
            return each;
    return NULL;
}

cudaError_t capture_check_use(const stream *used)
{
    const stream *synced = implicitly_synced_capture(used);
    if (synced)
        return capture_invalidate(synced->capture, cudaErrorStreamCaptureImplicit);
    return used->capture && used->capture->is_invalid ? cudaErrorStreamCaptureInvalidated : cudaSuccess;
}

static bool restricts_this_thread(const capture *self)
{
    if (thread_mode == cudaStreamCaptureModeRelaxed || self->mode == cudaStreamCaptureModeRelaxed)
        return false;
    return pthread_equal(self->thread, pthread_self()) ||
           (thread_mode == cudaStreamCaptureModeGlobal && self->mode == cudaStreamCaptureModeGlobal);
}

cudaError_t capture_check_unsafe_call(void)
{
    cudaError_t error = cudaSuccess;
    capture *each;
    LIST_FOREACH (each, &captures, link)
        if (restricts_this_thread(each))
            error = capture_invalidate(each, cudaErrorStreamCaptureUnsupported);
    return error;
}

cudaError_t capture_check_device_wait(int gpu)
{
    cudaError_t error = cudaSuccess;
    const stream *each;
    LIST_FOREACH (each, &all_streams, link)
        if (each->capture && each->gpu == gpu)
            error = capture_invalidate(each->capture, cudaErrorStreamCaptureUnsupported);
    return error;
}

static bool is_mode(enum cudaStreamCaptureMode mode)
{
    return (unsigned)mode <= cudaStreamCaptureModeRelaxed;
}

static cudaError_t begin(cudaStream_t handle, enum cudaStreamCaptureMode mode)
{
    stream *origin;
    cudaError_t error = is_mode(mode) ? stream_find(handle, &origin) : cudaErrorInvalidValue;
    if (error)
        return error;
    if (stream_is_legacy(origin))
        return cudaErrorStreamCaptureUnsupported;
    if (origin->capture)
        return cudaErrorIllegalState;
    capture *self = allocate_zeroed(sizeof *self);
    *self = (capture){
        .id = ++last_id, .mode = mode, .thread = pthread_self(), .origin = origin, .graph = graph_create()};
    LIST_INSERT_HEAD(&captures, self, link);
    origin->capture = self;
    origin->capture_tail = NO_NODE;
    return cudaSuccess;
}

static cudaError_t check_ending(const capture *self)
{
    if (self->mode != cudaStreamCaptureModeRelaxed && !pthread_equal(self->thread, pthread_self()))
        return cudaErrorStreamCaptureWrongThread;
    if (self->is_invalid)
        return cudaErrorStreamCaptureInvalidated;
    return graph_ends_at(self->graph, self->origin->capture_tail) ? cudaSuccess
                                                                  : cudaErrorStreamCaptureUnjoined;
}

static cudaError_t end(cudaStream_t handle, cudaGraph_t *result)
{
    stream *origin;
    cudaError_t error = result ? stream_find(handle, &origin) : cudaErrorInvalidValue;
    if (error)
        return error;
    *result = NULL;
    capture *self = origin->capture;
    if (!self)
        return cudaErrorIllegalState;
    if (self->origin != origin)
        return capture_invalidate(self, cudaErrorStreamCaptureUnmatched);
    error = check_ending(self);
    if (error)
        graph_free(self->graph);
    else
        *result = self->graph;
    remove_capture(self);
    return error;
}

/* The optional outputs of cudaStreamGetCaptureInfo. */
typedef struct {
    unsigned long long *id;
    cudaGraph_t *graph;
    const cudaGraphNode_t **nodes;
    size_t *node_count;
} capture_outputs;

static void report_dependencies(stream *asked, capture_outputs outputs)
{
    size_t count;
    free_reported_arrays(asked);
    asked->reported_nodes = graph_handles_at(asked->capture->graph, asked->capture_tail, &count);
    if (outputs.nodes)
        *outputs.nodes = asked->reported_nodes;
    if (outputs.node_count)
        *outputs.node_count = count;
}

static cudaError_t describe(cudaStream_t handle, enum cudaStreamCaptureStatus *status,
                            capture_outputs outputs)
{
    stream *asked;
    cudaError_t error = status ? stream_find(handle, &asked) : cudaErrorInvalidValue;
    if (error)
        return error;
    if (implicitly_synced_capture(asked))
        return cudaErrorStreamCaptureImplicit;
    const capture *self = asked->capture;
    if (!self || self->is_invalid) {
        *status = self ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusNone;
        return cudaSuccess;
    }
    *status = cudaStreamCaptureStatusActive;
    if (outputs.id)
        *outputs.id = self->id;
    if (outputs.graph)
        *outputs.graph = self->graph;
    if (outputs.nodes || outputs.node_count)
        report_dependencies(asked, outputs);
    return cudaSuccess;
}

static cudaError_t exchange_mode(enum cudaStreamCaptureMode *mode)
{
    if (!mode || !is_mode(*mode))
        return cudaErrorInvalidValue;
    enum cudaStreamCaptureMode former = thread_mode;
    thread_mode = *mode;
    *mode = former;
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, enum cudaStreamCaptureMode mode)
{
    return CALL(begin(handle, mode));
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t *result)
{
    return CALL(end(handle, result));
}

cudaError_t cudaStreamIsCapturing(cudaStream_t handle, enum cudaStreamCaptureStatus *status)
{
    return CALL(describe(handle, status, (capture_outputs){0}));
}

#if CUDART_VERSION >= 13000
/* All edges are plain ones, whose data is zeros. */
static cudaError_t describe_with_edges(cudaStream_t handle, enum cudaStreamCaptureStatus *status,
                                       capture_outputs outputs, const cudaGraphEdgeData **edges)
{
    if (!edges)
        return describe(handle, status, outputs);
    size_t count = 0;
    outputs.node_count = outputs.node_count ? outputs.node_count : &count;
    stream *asked;
    cudaError_t error = outputs.nodes ? describe(handle, status, outputs) : cudaErrorInvalidValue;
    if (!error && *status == cudaStreamCaptureStatusActive && !stream_find(handle, &asked))
        *edges = asked->reported_edges = allocate_zeroed((*outputs.node_count + 1) * sizeof **edges);
    return error;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t handle, enum cudaStreamCaptureStatus *status,
                                     unsigned long long *id, cudaGraph_t *unfinished,
                                     const cudaGraphNode_t **nodes, const cudaGraphEdgeData **edges,
                                     size_t *node_count)
{
    return CALL(
        describe_with_edges(handle, status, (capture_outputs){id, unfinished, nodes, node_count}, edges));
}
#else
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t handle, enum cudaStreamCaptureStatus *status,
                                     unsigned long long *id, cudaGraph_t *unfinished,
                                     const cudaGraphNode_t **nodes, size_t *node_count)
{
    return CALL(describe(handle, status, (capture_outputs){id, unfinished, nodes, node_count}));
}
#endif

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode)
{
    return CALL(exchange_mode(mode));
}
