/*
 * Stream messages on the staged route. The host walks the ways as it does for the copy engines, but each way
 * has a host buffer of its own, and the CPU copies between that and the slots. A buffer is in use until its
 * stream has been seen idle.
 */
#include "cuda/runtime/context.h"

#include <string.h>

static char *buffer_of(const struct sendrecv *sendrecv, int index)
{
    return sendrecv->gpu->staged.message_buffers + index * sendrecv->capacity.frame_bytes;
}

static shmccl_status copy_async(void *to, const void *from, size_t bytes, cudaStream_t stream)
{
    return bytes > 0 ? CUDA_CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream)) : SHMCCL_OK;
}

static void pass_move(struct endpoint_cursor *cursor, char *to, const char *from, size_t bytes)
{
    if (bytes > 0)
        memcpy(to, from, bytes);
    store_release(&cursor->endpoint.mine->progress, endpoint_pass(cursor));
}

/* A send's move takes two turns: one uploads its piece, and the next puts it into the slot. */
static shmccl_status take_turn_to_send(struct sendrecv *sendrecv, int index)
{
    struct endpoint_cursor *cursor = &sendrecv->cursors[index];
    struct endpoint_copy copy = endpoint_describe_move(cursor, sendrecv->capacity.frame_bytes);
    sendrecv->uploads ^= rank_bit(index);
    if (sendrecv->uploads & rank_bit(index))
        return copy_async(buffer_of(sendrecv, index), copy.from, copy.bytes, sendrecv->stream);
    pass_move(cursor, copy.to, buffer_of(sendrecv, index), copy.bytes);
    return SHMCCL_OK;
}

static shmccl_status take_turn_to_receive(struct sendrecv *sendrecv, int index)
{
    struct endpoint_cursor *cursor = &sendrecv->cursors[index];
    struct endpoint_copy copy = endpoint_describe_move(cursor, sendrecv->capacity.frame_bytes);
    pass_move(cursor, buffer_of(sendrecv, index), copy.from, copy.bytes);
    return copy_async(copy.to, buffer_of(sendrecv, index), copy.bytes, sendrecv->streams[SENDRECV_DOWN]);
}

shmccl_status staged_messages_move(struct sendrecv *sendrecv, int index)
{
    return sendrecv->cursors[index].endpoint.end == ROLE_SENDER ? take_turn_to_send(sendrecv, index)
                                                                : take_turn_to_receive(sendrecv, index);
}
