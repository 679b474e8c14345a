#include "runtime/event.h"

#include "runtime/call.h"
#include "runtime/capture.h"
#include "runtime/submit.h"

#include <stdlib.h>

/* Handles are never reused, so a stale one is always detected. */
typedef struct event {
    LIST_ENTRY(event) link;
    cudaEvent_t handle;
    int gpu;
    unsigned flags;
    operation *record;
    capture_point captured; /* where it was last recorded, if that was in a capture */
} event;

static LIST_HEAD(, event) events;
static uintptr_t last_handle = 0xe0000000;

static event *find(cudaEvent_t handle)
{
    event *each;
    LIST_FOREACH (each, &events, link)
        if (each->handle == handle)
            return each;
    return NULL;
}

static event *event_of(operation *work)
{
    event *self = find(*(cudaEvent_t *)operation_payload(work));
    if (!self)
        work->fault = violation(cudaErrorInvalidResourceHandle, "%s uses a destroyed event", call_name());
    return self;
}

static void bind_record(operation *work)
{
    event *self = event_of(work);
    if (self) {
        operation_assign(&self->record, work);
        self->captured = (capture_point){0};
    }
}

static void bind_wait(operation *work)
{
    const event *self = event_of(work);
    if (self)
        operation_depend_on(work, self->record);
}

static const operation_type record_type = {.label = "event record", .bind = bind_record};
static const operation_type wait_type = {.label = "event wait", .bind = bind_wait};

static operation *operation_on(const event *self, const operation_type *type, int gpu)
{
    operation *work = operation_create(type, gpu, sizeof(cudaEvent_t));
    *(cudaEvent_t *)operation_payload(work) = self->handle;
    return work;
}

static cudaError_t submit(const operation_type *type, const event *self, stream *target)
{
    return stream_submit(target, operation_on(self, type, target->gpu));
}

static void release(event *self)
{
    LIST_REMOVE(self, link);
    operation_release(self->record);
    free(self);
}

void events_destroy_on(int gpu)
{
    for (event *each = LIST_FIRST(&events), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        if (each->gpu == gpu)
            release(each);
    }
}

size_t events_count(void)
{
    size_t count = 0;
    const event *each;
    LIST_FOREACH (each, &events, link)
        count++;
    return count;
}

static cudaError_t create(cudaEvent_t *handle, unsigned flags)
{
    const unsigned known = cudaEventBlockingSync | cudaEventDisableTiming | cudaEventInterprocess;
    if (!handle || flags & ~known || (flags & cudaEventInterprocess && !(flags & cudaEventDisableTiming)))
        return cudaErrorInvalidValue;
    event *self = allocate_zeroed(sizeof *self);
    *self = (event){.handle = (cudaEvent_t)++last_handle, .gpu = current_gpu(), .flags = flags};
    LIST_INSERT_HEAD(&events, self, link);
    *handle = self->handle;
    return cudaSuccess;
}

static cudaError_t destroy(cudaEvent_t handle)
{
    event *self = find(handle);
    if (!self)
        return cudaErrorInvalidResourceHandle;
    release(self);
    return cudaSuccess;
}

/* The checks that recording and waiting share. The one flag of each means "external to the capture". */
static cudaError_t use_with(const event *self, cudaStream_t stream_handle, unsigned flags, stream **target)
{
    if (!self)
        return cudaErrorInvalidResourceHandle;
    if (flags > 1)
        return cudaErrorInvalidValue;
    cudaError_t error = stream_use(stream_handle, target);
    return !error && flags && !(*target)->capture ? cudaErrorIllegalState : error;
}

static cudaError_t record(cudaEvent_t handle, cudaStream_t stream_handle, unsigned flags)
{
    event *self = find(handle);
    stream *target;
    cudaError_t error = use_with(self, stream_handle, flags, &target);
    if (error)
        return error;
    if (target->gpu != self->gpu)
        return cudaErrorInvalidResourceHandle;
    if (!target->capture || flags == cudaEventRecordExternal)
        return submit(&record_type, self, target);
    self->captured = capture_point_of(target);
    return cudaSuccess;
}

static cudaError_t add_record_node(cudaGraphNode_t *added, graph *target, const cudaGraphNode_t *dependencies,
                                   size_t count, const event *self)
{
    if (!added || !target || !self || (count && !dependencies))
        return cudaErrorInvalidValue;
    cudaGraphNode_t leaf =
        graph_add_leaf(target, operation_on(self, &record_type, self->gpu), dependencies, count);
    return leaf ? SET_OUTPUT(added, leaf) : cudaErrorInvalidValue;
}

static cudaError_t wait_in_stream(cudaStream_t stream_handle, cudaEvent_t handle, unsigned flags)
{
    const event *self = find(handle);
    stream *target;
    cudaError_t error = use_with(self, stream_handle, flags, &target);
    if (error)
        return error;
    if (flags == cudaEventWaitExternal)
        return submit(&wait_type, self, target);
    if (self->captured.capture_id)
        return capture_wait(target, self->captured);
    if (!target->capture)
        return submit(&wait_type, self, target);
    return self->record ? capture_invalidate(target->capture, cudaErrorStreamCaptureIsolation) : cudaSuccess;
}

static cudaError_t check_on_host(const event *self)
{
    if (!self)
        return cudaErrorInvalidResourceHandle;
    if (self->captured.capture_id)
        return capture_invalidate_at(self->captured, cudaErrorCapturedEvent);
    return capture_check_unsafe_call();
}

static cudaError_t synchronize(cudaEvent_t handle, bool blocks)
{
    const event *self = find(handle);
    cudaError_t error = check_on_host(self);
    if (error)
        return error;
    return blocks ? engine_wait(self->record) : engine_query(self->record);
}

static cudaError_t check_timed(const event *self)
{
    cudaError_t error = check_on_host(self);
    if (error)
        return error;
    if (!self->record || self->flags & cudaEventDisableTiming)
        return cudaErrorInvalidResourceHandle;
    return engine_query(self->record);
}

static cudaError_t measure(float *milliseconds, const event *start, const event *end)
{
    cudaError_t error = check_timed(start);
    if (!error)
        error = check_timed(end);
    if (error)
        return error;
    if (start->gpu != end->gpu)
        return cudaErrorInvalidResourceHandle;
    return SET_OUTPUT(milliseconds, (float)(end->record->completed_at - start->record->completed_at) / 1e6F);
}

cudaError_t cudaEventCreate(cudaEvent_t *handle)
{
    return CALL(create(handle, cudaEventDefault));
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *handle, unsigned flags)
{
    return CALL(create(handle, flags));
}

cudaError_t cudaEventDestroy(cudaEvent_t handle)
{
    return CALL(destroy(handle));
}

cudaError_t cudaEventRecord(cudaEvent_t handle, cudaStream_t stream_handle)
{
    return CALL(record(handle, stream_handle, cudaEventRecordDefault));
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t handle, cudaStream_t stream_handle, unsigned flags)
{
    return CALL(record(handle, stream_handle, flags));
}

cudaError_t cudaGraphAddEventRecordNode(cudaGraphNode_t *added, cudaGraph_t target,
                                        const cudaGraphNode_t *dependencies, size_t count, cudaEvent_t handle)
{
    return CALL(add_record_node(added, graph_find(target, false), dependencies, count, find(handle)));
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream_handle, cudaEvent_t handle, unsigned flags)
{
    return CALL(wait_in_stream(stream_handle, handle, flags));
}

cudaError_t cudaEventQuery(cudaEvent_t handle)
{
    return CALL(synchronize(handle, false));
}

cudaError_t cudaEventSynchronize(cudaEvent_t handle)
{
    return CALL(synchronize(handle, true));
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end)
{
    return CALL(measure(milliseconds, find(start), find(end)));
}
