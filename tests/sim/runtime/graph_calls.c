/* The runtime calls that instantiate, launch and destroy graphs, and those for their user objects. */
#include "runtime/call.h"
#include "runtime/capture.h"
#include "runtime/submit.h"

static cudaError_t instantiate(cudaGraphExec_t *handle, cudaGraph_t original)
{
    if (!handle || !graph_find(original, false))
        return cudaErrorInvalidValue;
    if (capture_is_building(original))
        return cudaErrorStreamCaptureUnsupported;
    *handle = (cudaGraphExec_t)graph_instantiate(original);
    return cudaSuccess;
}

static cudaError_t destroy(const void *handle, bool is_executable)
{
    graph *self = graph_find(handle, is_executable);
    if (!self)
        return cudaErrorInvalidValue;
    if (capture_is_building(self))
        return cudaErrorIllegalState;
    graph_free(self);
    return cudaSuccess;
}

static cudaError_t launch(cudaGraphExec_t handle, cudaStream_t stream_handle)
{
    stream *target;
    cudaError_t error = stream_use(stream_handle, &target);
    if (error)
        return error;
    if (target->capture)
        return capture_invalidate(target->capture, cudaErrorStreamCaptureUnsupported);
    error = engine_wait_for_room(&target->backlog, process.box.queue_depth);
    graph *self = graph_find(handle, true);
    if (error || !self)
        return error ? error : cudaErrorInvalidValue;

    graph_launch(self, target);
    return process.box.blocking_launches ? engine_wait(target->tail) : cudaSuccess;
}

/* The flags concern memory nodes, priorities and launching from the device, none of which is simulated. */
cudaError_t cudaGraphInstantiate(cudaGraphExec_t *handle, cudaGraph_t original, unsigned long long flags)
{
    (void)flags;
    return CALL(instantiate(handle, original));
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *handle, cudaGraph_t original,
                                          unsigned long long flags)
{
    (void)flags;
    return CALL(instantiate(handle, original));
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t handle, cudaStream_t stream_handle)
{
    return CALL(launch(handle, stream_handle));
}

cudaError_t cudaGraphDestroy(cudaGraph_t handle)
{
    return CALL(destroy(handle, false));
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t handle)
{
    return CALL(destroy(handle, true));
}

static cudaError_t create_object(cudaUserObject_t *object, void *argument, cudaHostFn_t destructor,
                                 unsigned references, unsigned flags)
{
    if (!destructor || references == 0 || flags != cudaUserObjectNoDestructorSync)
        return cudaErrorInvalidValue;
    return SET_OUTPUT(object, user_object_create(destructor, argument, references));
}

static cudaError_t release_object(cudaUserObject_t object, unsigned count)
{
    if (count == 0 || count > user_object_count_owned(object))
        return cudaErrorInvalidValue;
    user_object_release(object, count);
    return cudaSuccess;
}

static cudaError_t retain_object(cudaGraph_t handle, cudaUserObject_t object, unsigned count, unsigned flags)
{
    graph *self = graph_find(handle, false);
    unsigned moved = flags & cudaGraphUserObjectMove ? count : 0;
    unsigned owned = user_object_count_owned(object);
    if (!self || count == 0 || owned == 0 || moved > owned)
        return cudaErrorInvalidValue;
    graph_hold(self, object);
    user_object_release(object, moved);
    return cudaSuccess;
}

cudaError_t cudaUserObjectCreate(cudaUserObject_t *object, void *argument, cudaHostFn_t destructor,
                                 unsigned references, unsigned flags)
{
    return CALL(create_object(object, argument, destructor, references, flags));
}

cudaError_t cudaUserObjectRelease(cudaUserObject_t object, unsigned count)
{
    return CALL(release_object(object, count));
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t handle, cudaUserObject_t object, unsigned count,
                                      unsigned flags)
{
    return CALL(retain_object(handle, object, count, flags));
}
