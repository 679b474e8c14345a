#include "runtime/stream.h"

#include <stdlib.h>

enum {
    MAX_QUEUES = 32
};

struct stream_list all_streams;

static stream *legacy_streams[BOX_MAX_GPUS];
static _Thread_local stream *per_thread_streams[BOX_MAX_GPUS];
static operation *queue_tails[BOX_MAX_GPUS][MAX_QUEUES];
static operation *gpu_barriers[BOX_MAX_GPUS]; /* what all new work on a GPU follows */
static uint64_t last_id;

stream *stream_create(void)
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
        *slot = stream_create();
    return *slot;
}

cudaError_t stream_find(cudaStream_t handle, stream **found)
{
    if (!handle || handle == cudaStreamLegacy || handle == cudaStreamPerThread) {
        *found = default_stream(handle == cudaStreamPerThread ? per_thread_streams : legacy_streams);
        return cudaSuccess;
    }
    LIST_FOREACH (*found, &all_streams, link)
        if (*found == handle && !handle->is_destroyed)
            return cudaSuccess;
    return cudaErrorInvalidResourceHandle;
}

bool stream_is_legacy(const stream *self)
{
    return self == legacy_streams[self->gpu];
}

bool stream_syncs_with_legacy(const stream *legacy, const stream *other)
{
    return other->gpu == legacy->gpu && other != legacy && !(other->flags & cudaStreamNonBlocking);
}

static void add_implicit_dependencies(const stream *self, operation *work)
{
    const stream *legacy = legacy_streams[self->gpu];
    if (self == legacy) {
        const stream *other;
        LIST_FOREACH (other, &all_streams, link)
            if (stream_syncs_with_legacy(legacy, other))
                operation_depend_on(work, other->tail);
    } else if (legacy && stream_syncs_with_legacy(legacy, self)) {
        operation_depend_on(work, legacy->tail);
    }
}

/* The list has the newest stream first. */
bool stream_is_slow(const stream *self)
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
    operation_depend_on(work, gpu_barriers[self->gpu]);
    add_implicit_dependencies(self, work);
    if (process.box.queues) {
        operation **queue = &queue_tails[self->gpu][self->id % process.box.queues % MAX_QUEUES];
        operation_depend_on(work, *queue);
        operation_assign(queue, work);
    }
    work->is_deferred = stream_is_slow(self);
    self->backlog++;
    work->backlog = &self->backlog;
    operation_assign(&self->tail, work);
    engine_submit(work);
}

void streams_precede(gpu_set gpus, operation *work)
{
    const stream *each;
    LIST_FOREACH (each, &all_streams, link)
        if (gpu_set_has(gpus, each->gpu))
            operation_depend_on(work, each->tail);
    for (int gpu = 0; gpu < BOX_MAX_GPUS; gpu++)
        if (gpu_set_has(gpus, gpu))
            operation_depend_on(work, gpu_barriers[gpu]);
}

void streams_follow(gpu_set gpus, operation *work)
{
    for (int gpu = 0; gpu < BOX_MAX_GPUS; gpu++)
        if (gpu_set_has(gpus, gpu))
            operation_assign(&gpu_barriers[gpu], work);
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

cudaError_t stream_synchronize(stream *self, bool blocks)
{
    /* A marker for each poll would look like new work, and keep a slow stream from ever running. */
    if (!blocks && !stream_is_legacy(self))
        return engine_query(self->tail);
    operation *marker = operation_create(&marker_type, self->gpu, 0);
    operation_depend_on(marker, self->tail);
    if (stream_is_legacy(self))
        add_implicit_dependencies(self, marker);
    marker = submit_if_needed(marker);
    cudaError_t error = blocks ? engine_wait(marker) : engine_query(marker);
    operation_release(marker);
    return error;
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

void streams_free_drained(void)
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

size_t streams_count(void)
{
    size_t count = 0;
    const stream *each;
    LIST_FOREACH (each, &all_streams, link)
        count += each->is_created && !each->is_destroyed;
    return count;
}
