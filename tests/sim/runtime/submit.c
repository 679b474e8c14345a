#include "runtime/submit.h"

#include "runtime/capture.h"

cudaError_t stream_use(cudaStream_t handle, stream **found)
{
    cudaError_t error = stream_find(handle, found);
    return error ? error : capture_check_use(*found);
}

cudaError_t stream_submit(stream *self, operation *work)
{
    if (self->capture) {
        work->is_deferred = stream_is_slow(self);
        process.run->gpus[self->gpu].captured_nodes++;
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
