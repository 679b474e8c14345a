#include "runtime/stream_calls.h"

#include "runtime/call.h"
#include "runtime/capture.h"
#include "runtime/host_function.h"
#include "runtime/submit.h"

enum {
    LEAST_PRIORITY = 0,
    GREATEST_PRIORITY = -5
};

static void mark_destroyed(stream *self)
{
    capture_leave(self);
    self->is_destroyed = true;
}

void streams_destroy_on(int gpu)
{
    stream *each;
    LIST_FOREACH (each, &all_streams, link)
        if (each->is_created && each->gpu == gpu)
            mark_destroyed(each);
    streams_free_drained();
}

static cudaError_t create(cudaStream_t *handle, unsigned flags, int priority)
{
    if (!handle || flags & ~cudaStreamNonBlocking)
        return cudaErrorInvalidValue;
    stream *self = stream_create();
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
    mark_destroyed(self);
    streams_free_drained();
    return cudaSuccess;
}

static cudaError_t synchronize(cudaStream_t handle, bool blocks)
{
    stream *self;
    cudaError_t error = stream_use(handle, &self);
    if (!error)
        error = self->capture ? capture_invalidate(self->capture, cudaErrorStreamCaptureUnsupported)
                              : capture_check_unsafe_call();
    if (error)
        return error;
    return stream_synchronize(self, blocks);
}

static cudaError_t get_priority_range(int *least, int *greatest)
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
    return CALL(get_priority_range(least, greatest));
}

cudaError_t cudaStreamGetFlags(cudaStream_t handle, unsigned *flags)
{
    stream *self;
    return CALL(stream_find(handle, &self) ? cudaErrorInvalidResourceHandle : SET_OUTPUT(flags, self->flags));
}

cudaError_t cudaStreamGetPriority(cudaStream_t handle, int *priority)
{
    stream *self;
    return CALL(stream_find(handle, &self) ? cudaErrorInvalidResourceHandle
                                           : SET_OUTPUT(priority, self->priority));
}

cudaError_t cudaStreamGetId(cudaStream_t handle, unsigned long long *id)
{
    stream *self;
    return CALL(stream_find(handle, &self) ? cudaErrorInvalidResourceHandle : SET_OUTPUT(id, self->id));
}

#if CUDART_VERSION >= 12080
cudaError_t cudaStreamGetDevice(cudaStream_t handle, int *device)
{
    stream *self;
    return CALL(stream_find(handle, &self) ? cudaErrorInvalidResourceHandle
                                           : SET_OUTPUT(device, device_of_gpu(self->gpu)));
}
#endif

static cudaError_t launch_host_function(cudaStream_t handle, cudaHostFn_t function, void *argument)
{
    stream *target;
    cudaError_t error = function ? stream_use(handle, &target) : cudaErrorInvalidValue;
    return error ? error : stream_submit(target, host_function_create(target->gpu, function, argument));
}

cudaError_t cudaLaunchHostFunc(cudaStream_t handle, cudaHostFn_t function, void *argument)
{
    return CALL(launch_host_function(handle, function, argument));
}
