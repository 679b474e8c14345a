/*
 * Stream messages on the staged route. The host walks the ways as it does for the copy engines, but each way
 * has a host buffer of its own, and the CPU copies between that and the slots. A buffer is in use until its
 * stream has been seen idle.
 */
#include "cuda/runtime/context.h"

#include <string.h>

static char *buffer_of(const struct exchange *exchange, int index)
{
    return exchange->gpu->staged.message_buffers + index * exchange->capacity.frame_bytes;
}

static shmccl_status copy_async(void *to, const void *from, size_t bytes, cudaStream_t stream)
{
    return bytes > 0 ? CUDA_CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream)) : SHMCCL_OK;
}

static void pass_move(struct way_cursor *cursor, char *to, const char *from, size_t bytes)
{
    if (bytes > 0)
        memcpy(to, from, bytes);
    store_release(&cursor->way.mine->progress, way_pass(cursor));
}

/* A send's move takes two turns: one uploads its piece, and the next puts it into the slot. */
static shmccl_status take_turn_to_send(struct exchange *exchange, int index)
{
    struct way_cursor *cursor = &exchange->cursors[index];
    struct way_copy copy = way_describe_move(cursor, exchange->capacity.frame_bytes);
    exchange->uploads ^= rank_bit(index);
    if (exchange->uploads & rank_bit(index))
        return copy_async(buffer_of(exchange, index), copy.from, copy.bytes, exchange->stream);
    pass_move(cursor, copy.to, buffer_of(exchange, index), copy.bytes);
    return SHMCCL_OK;
}

static shmccl_status take_turn_to_receive(struct exchange *exchange, int index)
{
    struct way_cursor *cursor = &exchange->cursors[index];
    struct way_copy copy = way_describe_move(cursor, exchange->capacity.frame_bytes);
    pass_move(cursor, buffer_of(exchange, index), copy.from, copy.bytes);
    return copy_async(copy.to, buffer_of(exchange, index), copy.bytes, exchange->streams[EXCHANGE_DOWN]);
}

shmccl_status staged_messages_move(struct exchange *exchange, int index)
{
    return exchange->cursors[index].way.end == WAY_SENDER ? take_turn_to_send(exchange, index)
                                                          : take_turn_to_receive(exchange, index);
}
