#include "runtime/stream.h"

#include "runtime/call.h"
#include "runtime/capture.h"

#include <stdlib.h>

enum {
    LEAST_PRIORITY = 0,
    GREATEST_PRIORITY = -5,
    MAX_QUEUES = 32
};

struct stream_list all_streams;

static stream *legacy_streams[BOX_MAX_GPUS];
static _Thread_local stream *per_thread_streams[BOX_MAX_GPUS];
static operation *queue_tails[BOX_MAX_GPUS][MAX_QUEUES];
static operation *floors[BOX_MAX_GPUS]; /* what all new work on a GPU follows */
static uint64_t last_id;

static stream *add_stream(void)
{
    stream *self = allocate_zeroed(sizeof *self);
    self->id = ++last_id;
    self->gpu = current_gpu();
    LIST_INSERT_HEAD(&all_streams, self, link);
    return self;
}

static stream *default_stream(stream **of_each_gpu)
{
    stream **slot = &of_each_gpu[current_gpu()];
    if (!*slot)
        *slot = add_stream();
    return *slot;
}

cudaError_t stream_find(cudaStream_t handle, stream **found)
{
    if (!handle || handle == cudaStreamLegacy || handle == cudaStreamPerThread) {
        *found = default_stream(handle == cudaStreamPerThread ? per_thread_streams : legacy_streams);
        return cudaSuccess;
    }
    LIST_FOREACH(*found, &all_streams, link)
    if (*found == handle && !handle->is_destroyed)
        return cudaSuccess;
    return cudaErrorInvalidResourceHandle;
}

cudaError_t stream_use(cudaStream_t handle, stream **found)
{
    cudaError_t error = stream_find(handle, found);
    return error ? error : capture_check_use(*found);
}

bool stream_is_legacy(const stream *self)
{
    return self == legacy_streams[self->gpu];
}

bool stream_is_tied_to(const stream *legacy, const stream *other)
{
    return other->gpu == legacy->gpu && other != legacy && !(other->flags & cudaStreamNonBlocking);
}

static void follow_tied_streams(const stream *self, operation *work)
{
    const stream *legacy = legacy_streams[self->gpu];
    if (self == legacy) {
        const stream *other;
        LIST_FOREACH(other, &all_streams, link)
        if (stream_is_tied_to(legacy, other))
            operation_depend_on(work, other->tail);
    } else if (legacy && stream_is_tied_to(legacy, self)) {
        operation_depend_on(work, legacy->tail);
    }
}

/* The list has the newest stream first. */
static bool is_slow(const stream *self)
{
    if (!process.box.slow_stream || !self->is_created || !gpu_set_has(process.box.slow_gpus, self->gpu))
        return false;
    uint64_t position = 0;
    for (const stream *each = self; each; each = LIST_NEXT(each, link))
        position += each->gpu == self->gpu && each->is_created && !each->is_destroyed;
    return position == process.box.slow_stream;
}

void stream_append(stream *self, operation *work)
{
    operation_depend_on(work, self->tail);
    operation_depend_on(work, floors[self->gpu]);
    follow_tied_streams(self, work);
    if (process.box.queues) {
        operation **queue = &queue_tails[self->gpu][self->id % process.box.queues % MAX_QUEUES];
        operation_depend_on(work, *queue);
        operation_assign(queue, work);
    }
    work->is_held = is_slow(self);
    self->backlog++;
    work->backlog = &self->backlog;
    operation_assign(&self->tail, work);
    engine_submit(work);
}

cudaError_t stream_submit(stream *self, operation *work)
{
    if (self->capture) {
        work->is_held = is_slow(self);
        capture_add(self, work, NO_NODE);
        return cudaSuccess;
    }
    cudaError_t error = engine_wait_for_room(&self->backlog, process.box.queue_depth);
    stream_append(self, work);
    operation_release(work);
    return error;
}

cudaError_t stream_submit_and_wait(stream *self, operation *work)
{
    bool is_captured = self->capture != NULL;
    cudaError_t error = stream_submit(self, work);
    return error || is_captured ? error : engine_wait(self->tail);
}

void streams_precede(gpu_set gpus, operation *work)
{
    const stream *each;
    LIST_FOREACH(each, &all_streams, link)
    if (gpu_set_has(gpus, each->gpu))
        operation_depend_on(work, each->tail);
    for (int gpu = 0; gpu < BOX_MAX_GPUS; gpu++)
        if (gpu_set_has(gpus, gpu))
            operation_depend_on(work, floors[gpu]);
}

void streams_follow(gpu_set gpus, operation *work)
{
    for (int gpu = 0; gpu < BOX_MAX_GPUS; gpu++)
        if (gpu_set_has(gpus, gpu))
            operation_assign(&floors[gpu], work);
}

/* Submits a marker if it has anything to wait for, and returns it or NULL. */
static operation *submit_if_needed(operation *marker)
{
    if (marker->unmet_dependencies) {
        engine_submit(marker);
        return marker;
    }
    operation_release(marker);
    return NULL;
}

cudaError_t streams_wait(gpu_set gpus)
{
    operation *marker = operation_create(&marker_type, current_gpu(), 0);
    streams_precede(gpus, marker);
    marker = submit_if_needed(marker);
    cudaError_t error = engine_wait(marker);
    operation_release(marker);
    return error;
}

/* A destroyed stream stays listed until its work is done. */
static void free_drained_streams(void)
{
    for (stream *each = LIST_FIRST(&all_streams), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        if (each->is_destroyed && !each->backlog) {
            LIST_REMOVE(each, link);
            operation_release(each->tail);
            free(each);
        }
    }
}

static void retire(stream *self)
{
    capture_leave(self);
    self->is_destroyed = true;
}

void streams_destroy_on(int gpu)
{
    stream *each;
    LIST_FOREACH(each, &all_streams, link)
    if (each->is_created && each->gpu == gpu)
        retire(each);
    free_drained_streams();
}

size_t streams_count(void)
{
    size_t count = 0;
    const stream *each;
    LIST_FOREACH(each, &all_streams, link)
    count += each->is_created && !each->is_destroyed;
    return count;
}

static cudaError_t create(cudaStream_t *handle, unsigned flags, int priority)
{
    if (!handle || flags & ~cudaStreamNonBlocking)
        return cudaErrorInvalidValue;
    stream *self = add_stream();
    self->is_created = true;
    self->flags = flags;
    self->priority = priority > LEAST_PRIORITY ? LEAST_PRIORITY : priority;
    if (priority < GREATEST_PRIORITY)
        self->priority = GREATEST_PRIORITY;
    *handle = self;
    return cudaSuccess;
}

static cudaError_t destroy(cudaStream_t handle)
{
    stream *self;
    if (stream_find(handle, &self) || !self->is_created)
        return cudaErrorInvalidResourceHandle;
    retire(self);
    free_drained_streams();
    return cudaSuccess;
}

static cudaError_t synchronize(cudaStream_t handle, bool blocks)
{
    stream *self;
    cudaError_t error = stream_use(handle, &self);
    if (!error)
        error = self->capture ? capture_refuse(self->capture, cudaErrorStreamCaptureUnsupported)
                              : capture_check_unsafe_call();
    if (error)
        return error;
    operation *marker = operation_create(&marker_type, self->gpu, 0);
    operation_depend_on(marker, self->tail);
    if (stream_is_legacy(self))
        follow_tied_streams(self, marker);
    marker = submit_if_needed(marker);
    error = blocks ? engine_wait(marker) : engine_query(marker);
    operation_release(marker);
    return error;
}

static cudaError_t give_priority_range(int *least, int *greatest)
{
    if (least)
        *least = LEAST_PRIORITY;
    if (greatest)
        *greatest = GREATEST_PRIORITY;
    return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t *handle)
{
    return CALL(create(handle, cudaStreamDefault, LEAST_PRIORITY));
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *handle, unsigned flags)
{
    return CALL(create(handle, flags, LEAST_PRIORITY));
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *handle, unsigned flags, int priority)
{
    return CALL(create(handle, flags, priority));
}

cudaError_t cudaStreamDestroy(cudaStream_t handle)
{
    return CALL(destroy(handle));
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle)
{
    return CALL(synchronize(handle, true));
}

cudaError_t cudaStreamQuery(cudaStream_t handle)
{
    return CALL(synchronize(handle, false));
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest)
{
    return CALL(give_priority_range(least, greatest));
}

cudaError_t cudaStreamGetFlags(cudaStream_t handle, unsigned *flags)
{
    stream *self;
    return CALL(stream_find(handle, &self) ? cudaErrorInvalidResourceHandle : GIVE(flags, self->flags));
}

cudaError_t cudaStreamGetPriority(cudaStream_t handle, int *priority)
{
    stream *self;
    return CALL(stream_find(handle, &self) ? cudaErrorInvalidResourceHandle : GIVE(priority, self->priority));
}

cudaError_t cudaStreamGetId(cudaStream_t handle, unsigned long long *id)
{
    stream *self;
    return CALL(stream_find(handle, &self) ? cudaErrorInvalidResourceHandle : GIVE(id, self->id));
}

#if CUDART_VERSION >= 12080
cudaError_t cudaStreamGetDevice(cudaStream_t handle, int *device)
{
    stream *self;
    return CALL(stream_find(handle, &self) ? cudaErrorInvalidResourceHandle
                                           : GIVE(device, device_of_gpu(self->gpu)));
}
#endif
