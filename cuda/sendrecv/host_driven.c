/* The two transports in which the host walks the endpoints, and enqueues only the copies that are ready. */
#include "cuda/runtime/counters.h"
#include "cuda/sendrecv/transport.h"

#include <string.h>

/* Takes a turn of an endpoint that is ready. `is_idle` says whether its stream was, before the turn. */
typedef shmccl_status endpoint_turn(struct sendrecv_on_host *host, struct batch_layout *batch, int index,
                                    bool is_idle, enum task_state *state);

static void open_cursors(struct sendrecv_on_host *host, const struct batch_layout *batch)
{
    for (int index = 0; index < batch->launch.endpoint_count; index++) {
        struct endpoint endpoint = connections_endpoint(batch->connections, batch->numbers[index], true);
        endpoint.first = batch->launch.endpoints[index].first;
        endpoint.last = batch->launch.endpoints[index].last;
        endpoint_open(&host->cursors[index], &endpoint, batch->connections->schedules, batch->list, 0, true);
    }
    host->has_cursors = true;
}

/* Starts once the stream has reached the batch. */
static shmccl_status take_turns(struct sendrecv_on_host *host, struct batch_layout *batch,
                                endpoint_turn *turn, enum task_state *state)
{
    bool is_idle[ROLE_COUNT];
    TRY(cuda_poll_stream(batch->stream, &is_idle[ROLE_SENDER]));
    TRY(cuda_poll_stream(batch->down_stream, &is_idle[ROLE_RECEIVER]));
    *state = TASK_BLOCKED;
    if (!host->has_cursors && !is_idle[ROLE_SENDER])
        return SHMCCL_OK;
    if (!host->has_cursors)
        open_cursors(host, batch);
    bool is_done = true;
    for (int index = 0; index < batch->launch.endpoint_count; index++) {
        struct endpoint_cursor *cursor = &host->cursors[index];
        is_done &= endpoint_is_done(cursor);
        if (endpoint_is_ready(cursor))
            TRY(turn(host, batch, index, is_idle[cursor->endpoint.role], state));
    }
    for (int index = 0; is_done && index < batch->launch.endpoint_count; index++)
        endpoint_close(&host->cursors[index]);
    *state = is_done ? TASK_ENDED : *state;
    return SHMCCL_OK;
}

static shmccl_status copy_async(void *to, const void *from, size_t bytes, cudaStream_t stream)
{
    return bytes > 0 ? CUDA_CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream)) : SHMCCL_OK;
}

/* The driver may defer the last copies until their stream is queried. */
static shmccl_status end(struct batch_layout *batch)
{
    bool is_idle;
    TRY(call_order_hand_over(&batch->connections->context->order, batch->down_stream, batch->stream));
    return cuda_poll_stream(batch->stream, &is_idle);
}

/* ---- memcpy. Graphs run the kernel on the same slots, so the host borrows the kernel's states ---- */

static shmccl_status begin_copies(void *self, struct batch_layout *batch, enum task_state *state)
{
    ((struct sendrecv_on_host *)self)->has_cursors = false;
    *state = TASK_MOVED;
    return connections_copy_states(batch->connections, cudaMemcpyDeviceToHost, batch->stream);
}

static shmccl_status enqueue_move(struct sendrecv_on_host *host, struct batch_layout *batch, int index,
                                  bool is_idle, enum task_state *state)
{
    (void)is_idle;
    struct endpoint_cursor *cursor = &host->cursors[index];
    struct endpoint_copy copy = endpoint_resolve_move(cursor, batch->connections->frame_bytes);
    cudaStream_t stream = copy.is_to_slot ? batch->stream : batch->down_stream;
    *state = TASK_MOVED;
    TRY(copy_async(copy.to, copy.from, copy.bytes, stream));
    return counter_store(batch->connections->context, stream, &batch->launch.endpoints[index].mine->progress,
                         endpoint_pass(cursor));
}

static shmccl_status advance_copies(void *self, struct batch_layout *batch, enum task_state *state)
{
    TRY(take_turns(self, batch, enqueue_move, state));
    return *state == TASK_ENDED
               ? connections_copy_states(batch->connections, cudaMemcpyHostToDevice, batch->stream)
               : SHMCCL_OK;
}

const struct sendrecv_transport sendrecv_copy_transport = {begin_copies, advance_copies, end};

/* ---- staged. The CPU copies to or from a private frame, which is busy until its stream is idle ---- */

static shmccl_status begin_staged(void *self, struct batch_layout *batch, enum task_state *state)
{
    (void)batch;
    ((struct sendrecv_on_host *)self)->has_cursors = false;
    *state = TASK_MOVED;
    return SHMCCL_OK;
}

/* A send's move takes two turns: one uploads its chunk, and the next puts it into the slot. */
static shmccl_status stage_move(struct sendrecv_on_host *host, struct batch_layout *batch, int index,
                                bool is_idle, enum task_state *state)
{
    if (!is_idle)
        return SHMCCL_OK;
    struct endpoint_cursor *cursor = &host->cursors[index];
    struct endpoint_copy copy = endpoint_resolve_move(cursor, batch->connections->frame_bytes);
    char *frame = host->frames.start + index * batch->connections->frame_bytes;
    *state = TASK_MOVED;
    host->uploading ^= copy.is_to_slot ? rank_bit(index) : 0;
    if (host->uploading & rank_bit(index))
        return copy_async(frame, copy.from, copy.bytes, batch->stream);
    if (copy.bytes > 0)
        memcpy(copy.is_to_slot ? copy.to : frame, copy.is_to_slot ? frame : copy.from, copy.bytes);
    store_release(&cursor->endpoint.mine->progress, endpoint_pass(cursor));
    return copy.is_to_slot ? SHMCCL_OK : copy_async(copy.to, frame, copy.bytes, batch->down_stream);
}

static shmccl_status advance_staged(void *self, struct batch_layout *batch, enum task_state *state)
{
    return take_turns(self, batch, stage_move, state);
}

const struct sendrecv_transport sendrecv_staged_transport = {begin_staged, advance_staged, end};
