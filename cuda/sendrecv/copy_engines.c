/*
 * Stream messages on copy engines. A stream cannot wait for whichever of several peers comes first, so the
 * host does, and enqueues only copies that are ready. The slots and the states are those of the kernel, which
 * runs captured calls: the host borrows the states once the earlier work has ended, and hands them back.
 */
#include "cuda/runtime/context.h"

shmccl_status sendrecv_copies_begin(struct sendrecv *sendrecv)
{
    sendrecv->has_states = false;
    /* Without kernels, the states are always the host's. */
    if (sendrecv->gpu->fabric.is_staged)
        return SHMCCL_OK;
    return CUDA_CHECK(cudaMemcpyAsync(sendrecv_host_states(sendrecv->gpu), sendrecv->states,
                                      sendrecv_states_bytes(sendrecv->gpu->team->size),
                                      cudaMemcpyDeviceToHost, sendrecv->stream));
}

static void open_endpoints(struct sendrecv *sendrecv)
{
    for (int index = 0; index < sendrecv->launch.endpoint_count; index++) {
        struct endpoint endpoint = sendrecv_endpoint(sendrecv->gpu, sendrecv->ends[index], true);
        endpoint.first = sendrecv->launch.endpoints[index].first;
        endpoint.last = sendrecv->launch.endpoints[index].last;
        endpoint_open(&sendrecv->cursors[index], &endpoint, sendrecv->scripts, sendrecv->list, 0, true);
    }
    sendrecv->has_states = true;
}

static shmccl_status make_move(struct sendrecv *sendrecv, int index)
{
    struct endpoint_cursor *cursor = &sendrecv->cursors[index];
    struct endpoint_copy copy = endpoint_describe_move(cursor, sendrecv->capacity.frame_bytes);
    cudaStream_t stream = copy.is_to_slot ? sendrecv->stream : sendrecv->streams[SENDRECV_DOWN];
    if (copy.bytes > 0)
        CUDA_TRY(cudaMemcpyAsync(copy.to, copy.from, copy.bytes, cudaMemcpyDefault, stream));
    return gate_store(sendrecv->gpu, stream, &sendrecv->launch.endpoints[index].mine->progress,
                      endpoint_pass(cursor));
}

static shmccl_status hand_back_states(struct sendrecv *sendrecv)
{
    for (int index = 0; index < sendrecv->launch.endpoint_count; index++)
        endpoint_close(&sendrecv->cursors[index]);
    if (sendrecv->gpu->fabric.is_staged)
        return SHMCCL_OK;
    return CUDA_CHECK(cudaMemcpyAsync(sendrecv->states, sendrecv_host_states(sendrecv->gpu),
                                      sendrecv_states_bytes(sendrecv->gpu->team->size),
                                      cudaMemcpyHostToDevice, sendrecv->stream));
}

shmccl_status sendrecv_copies_advance(struct sendrecv *sendrecv, enum task_state *state)
{
    bool is_up_idle;
    bool is_down_idle;
    TRY(cuda_poll_stream(sendrecv->stream, &is_up_idle));
    TRY(cuda_poll_stream(sendrecv->streams[SENDRECV_DOWN], &is_down_idle));
    *state = TASK_BLOCKED;
    if (!sendrecv->has_states && !is_up_idle)
        return SHMCCL_OK;
    if (!sendrecv->has_states)
        open_endpoints(sendrecv);
    bool is_staged = sendrecv->gpu->fabric.is_staged;
    bool is_done = true;
    for (int index = 0; index < sendrecv->launch.endpoint_count; index++) {
        is_done &= endpoint_is_done(&sendrecv->cursors[index]);
        bool is_idle = sendrecv->cursors[index].endpoint.end == ROLE_SENDER ? is_up_idle : is_down_idle;
        if ((is_staged && !is_idle) || !endpoint_is_ready(&sendrecv->cursors[index]))
            continue;
        TRY(is_staged ? staged_messages_move(sendrecv, index) : make_move(sendrecv, index));
        *state = TASK_MOVED;
    }
    if (!is_done)
        return SHMCCL_OK;
    *state = TASK_ENDED;
    return hand_back_states(sendrecv);
}
