#include "cuda/collective/staged.h"

#include "cuda/runtime/counters.h"
#include "host/collective/moves.h"

#include <string.h>

/* A move is at most a frame of the host executor, so a ring has room for two at least. */
static size_t ring_bytes(const struct staged_transport *staged)
{
    return 2 * staged->host.map.outboxes.frame_bytes;
}

shmccl_status staged_transport_open(struct staged_transport *staged)
{
    TRY(host_open(staged->context->team, LANE_STREAM, staged->context->fabric.ring, &staged->host));
    TRY(cuda_create_streams(&staged->up.stream, 1));
    TRY(cuda_create_streams(&staged->down.stream, 1));
    TRY(cuda_create_events(staged->up.copied, STAGED_DEPTH));
    TRY(cuda_create_events(staged->down.copied, STAGED_DEPTH));
    TRY(host_buffer_allocate(ring_bytes(staged), &staged->up.buffers));
    return host_buffer_allocate(ring_bytes(staged), &staged->down.buffers);
}

/* An attach that failed may have left work on it. */
static void close_stream(cudaStream_t stream)
{
    if (stream)
        cudaStreamSynchronize(stream);
    cuda_destroy_streams(&stream, 1);
}

void staged_transport_close(struct staged_transport *staged)
{
    close_stream(staged->up.stream);
    close_stream(staged->down.stream);
    cuda_destroy_events(staged->up.copied, STAGED_DEPTH);
    cuda_destroy_events(staged->down.copied, STAGED_DEPTH);
    deferred_free_host_buffer(staged->up.buffers);
    deferred_free_host_buffer(staged->down.buffers);
}

/* Resolves the move, and returns its chunk of the caller's input. NULL if it has none, or writes nothing. */
static struct location *resolve(const struct staged_transport *staged, const struct walk *walk,
                                const struct move *move, struct locations *locations)
{
    move_resolve(walk, move, &staged->host.map, locations);
    return locations->destination_count > 0
               ? location_find(locations->sources, locations->source_count, OPERAND_INPUT)
               : NULL;
}

static char *buffer_of(const struct staged_transport *staged, const struct staged_ring *ring, uint64_t copy)
{
    return ring->buffers.start + copy % staged->depth * staged->host.walk.chunk;
}

static shmccl_status enqueue_copy(const struct staged_transport *staged, struct staged_ring *ring, void *to,
                                  const void *from, size_t bytes)
{
    cudaStream_t stream = ring->stream;
    CUDA_TRY(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
    return CUDA_CHECK(cudaEventRecord(ring->copied[ring->copies++ % staged->depth], stream));
}

static shmccl_status upload_ahead(struct staged_transport *staged)
{
    struct staged_ring *up = &staged->up;
    struct locations locations;
    for (struct move move;
         up->copies - staged->inputs_used < staged->depth && walk_find(&staged->ahead, &move);
         walk_pass(&staged->ahead)) {
        const struct location *input = resolve(staged, &staged->ahead, &move, &locations);
        if (input)
            TRY(enqueue_copy(staged, up, buffer_of(staged, up, up->copies), input->address, input->bytes));
    }
    return SHMCCL_OK;
}

/* Makes one move, unless its input has not arrived or the buffer for its output is still being downloaded. */
static shmccl_status advance(void *self, struct task *task, enum task_state *state)
{
    struct staged_transport *staged = self;
    struct staged_ring *down = &staged->down;
    struct move move;
    struct locations locations;
    *state = walk_find(&staged->host.walk, &move) ? TASK_BLOCKED : TASK_ENDED;
    if (*state == TASK_ENDED)
        return SHMCCL_OK;
    TRY(upload_ahead(staged));
    struct location *input = resolve(staged, &staged->host.walk, &move, &locations);
    struct location *output =
        location_find(locations.destinations, locations.destination_count, OPERAND_OUTPUT);
    bool is_ready = true;
    task->awaited = counters_await_nothing(staged->context);
    if (input)
        TRY(cuda_poll_event(staged->up.copied[staged->inputs_used % staged->depth], &is_ready));
    if (is_ready && output && down->copies >= staged->depth)
        TRY(cuda_poll_event(down->copied[down->copies % staged->depth], &is_ready));
    if (!is_ready)
        return SHMCCL_OK;

    char *on_device = output ? output->address : NULL;
    if (input)
        input->address = buffer_of(staged, &staged->up, staged->inputs_used);
    if (output)
        output->address = buffer_of(staged, down, down->copies);
    *state = moves_try(&staged->task, &move, &locations);
    task->awaited = staged->task.awaited;
    if (*state != TASK_MOVED)
        return staged->task.status;
    staged->inputs_used += input != NULL;
    return output ? enqueue_copy(staged, down, on_device, output->address, output->bytes) : SHMCCL_OK;
}

/* Begins once the stream has reached the call. The previous call's downloads are then over too. */
static shmccl_status begin(void *self, struct task *task, enum task_state *state)
{
    struct staged_transport *staged = self;
    struct call *call = task->work;
    cudaStream_t up = staged->up.stream;
    size_t factor_bytes = call->device_factor ? dtype_size(call->signature.kind.dtype) : 0;
    if (!task->has_started) {
        host_prepare(&staged->host, call, &staged->task);
        TRY(call_order_hand_over(&staged->context->order, call->stream, up));
        if (factor_bytes)
            CUDA_TRY(cudaMemcpyAsync(staged->up.buffers.start, call->device_factor, factor_bytes,
                                     cudaMemcpyDefault, up));
    }
    bool is_reached;
    TRY(cuda_poll_stream(up, &is_reached));
    task->awaited = counters_await_nothing(staged->context);
    *state = is_reached ? TASK_ENDED : TASK_BLOCKED;
    if (!is_reached)
        return SHMCCL_OK;
    if (factor_bytes) {
        uint64_t bits = 0;
        memcpy(&bits, staged->up.buffers.start, factor_bytes);
        call->factor = factor_widen(bits, call->signature.kind.dtype);
    }
    host_begin(&staged->task);
    staged->ahead = staged->host.walk;
    staged->depth = smaller(STAGED_DEPTH, ring_bytes(staged) / staged->host.walk.chunk);
    staged->up.copies = staged->down.copies = staged->inputs_used = 0;
    return SHMCCL_OK;
}

/* The CPU has waited for every upload, unless the call has failed. */
static shmccl_status join(void *self, const struct call *call)
{
    const struct staged_transport *staged = self;
    const struct gpu_context *context = staged->context;
    if (team_has_failed(context->team))
        TRY(call_order_hand_over(&context->order, staged->up.stream, call->stream));
    return call_order_hand_over(&context->order, staged->down.stream, call->stream);
}

static shmccl_status end(void *self, struct task *task, enum task_state *state)
{
    struct task *on_host = &((struct staged_transport *)self)->task;
    *state = on_host->advance(on_host);
    task->awaited = on_host->awaited;
    return on_host->status;
}

const struct transport staged_transport = {begin, advance, join, end, NULL};
