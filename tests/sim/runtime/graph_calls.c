/* The runtime calls that instantiate, launch and destroy graphs. */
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
