/*
 * Stream messages on copy engines. A stream cannot wait for whichever of several peers comes first, so the
 * host does, and enqueues only copies that are ready. The slots and the states are those of the kernel, which
 * runs captured calls: the host borrows the states once the earlier work has ended, and hands them back.
 */
#include "cuda/runtime/context.h"

shmccl_status exchange_copies_begin(struct exchange *exchange)
{
    exchange->has_states = false;
    /* Without kernels, the states are always the host's. */
    if (exchange->gpu->fabric.is_staged)
        return SHMCCL_OK;
    return CUDA_CHECK(cudaMemcpyAsync(exchange_host_states(exchange->gpu), exchange->states,
                                      exchange_states_bytes(exchange->gpu->team->size),
                                      cudaMemcpyDeviceToHost, exchange->stream));
}

static void open_ways(struct exchange *exchange)
{
    for (int index = 0; index < exchange->launch.way_count; index++) {
        struct way way = exchange_way(exchange->gpu, exchange->ends[index], true);
        way.first = exchange->launch.ways[index].first;
        way.last = exchange->launch.ways[index].last;
        way_open(&exchange->cursors[index], &way, exchange->scripts, exchange->list, 0, true);
    }
    exchange->has_states = true;
}

static shmccl_status make_move(struct exchange *exchange, int index)
{
    struct way_cursor *cursor = &exchange->cursors[index];
    struct way_copy copy = way_describe_move(cursor, exchange->capacity.frame_bytes);
    cudaStream_t stream = copy.is_to_slot ? exchange->stream : exchange->streams[EXCHANGE_DOWN];
    if (copy.bytes > 0)
        CUDA_TRY(cudaMemcpyAsync(copy.to, copy.from, copy.bytes, cudaMemcpyDefault, stream));
    return gate_store(exchange->gpu, stream, &exchange->launch.ways[index].mine->progress, way_pass(cursor));
}

static shmccl_status hand_back_states(struct exchange *exchange)
{
    for (int index = 0; index < exchange->launch.way_count; index++)
        way_close(&exchange->cursors[index]);
    if (exchange->gpu->fabric.is_staged)
        return SHMCCL_OK;
    return CUDA_CHECK(cudaMemcpyAsync(exchange->states, exchange_host_states(exchange->gpu),
                                      exchange_states_bytes(exchange->gpu->team->size),
                                      cudaMemcpyHostToDevice, exchange->stream));
}

shmccl_status exchange_copies_advance(struct exchange *exchange, enum task_state *state)
{
    bool is_up_idle;
    bool is_down_idle;
    TRY(cuda_poll_stream(exchange->stream, &is_up_idle));
    TRY(cuda_poll_stream(exchange->streams[EXCHANGE_DOWN], &is_down_idle));
    *state = TASK_BLOCKED;
    if (!exchange->has_states && !is_up_idle)
        return SHMCCL_OK;
    if (!exchange->has_states)
        open_ways(exchange);
    bool is_staged = exchange->gpu->fabric.is_staged;
    bool is_done = true;
    for (int index = 0; index < exchange->launch.way_count; index++) {
        is_done &= way_is_done(&exchange->cursors[index]);
        bool is_idle = exchange->cursors[index].way.end == WAY_SENDER ? is_up_idle : is_down_idle;
        if ((is_staged && !is_idle) || !way_is_ready(&exchange->cursors[index]))
            continue;
        TRY(is_staged ? staged_messages_move(exchange, index) : make_move(exchange, index));
        *state = TASK_MOVED;
    }
    if (!is_done)
        return SHMCCL_OK;
    *state = TASK_ENDED;
    return hand_back_states(exchange);
}
