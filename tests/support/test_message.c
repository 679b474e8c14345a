#include "support/test_message.h"

#include "base/hash.h"

static char byte_at(const struct test_message *message, size_t position)
{
    int from = message->end == SEND ? message->rank->index : message->peer;
    int to = message->end == SEND ? message->peer : message->rank->index;
    uint64_t key = message->seed << 48 ^ (uint64_t)(from * SHMCCL_MAX_RANKS + to) << 36;
    return (char)(hash_word(key, position / 8) >> position % 8 * 8);
}

void test_message_refill(struct test_message *message, uint64_t seed)
{
    message->seed = seed;
    for (size_t position = 0; position < message->buffer.bytes; position++)
        message->buffer.contents[position] =
            (char)(byte_at(message, position) ^ (message->end == RECV ? -1 : 0));
    buffer_upload(&message->buffer);
}

struct test_message test_message_prepare(const struct rank *rank, struct test_message message)
{
    size_t size = shmccl_dtype_size(message.dtype);
    message.rank = rank;
    message.buffer = buffer_make(rank, message.memory, message.count * size, message.shift * size);
    test_message_refill(&message, message.seed);
    return message;
}

shmccl_status test_message_issue(struct test_message *message, shmccl_stream stream)
{
    char *start = message->count ? message->buffer.start : NULL;
    if (message->end == SEND)
        return shmccl_send(start, message->count, message->dtype, message->peer, message->rank->comm, stream);
    return shmccl_recv(start, message->count, message->dtype, message->peer, message->rank->comm, stream);
}

shmccl_status test_message_start(struct test_message *message)
{
    char *start = message->count ? message->buffer.start : NULL;
    shmccl_comm *comm = message->rank->comm;
    if (message->end == SEND)
        return shmccl_isend(start, message->count, message->dtype, message->peer, message->tag, comm,
                            &message->request);
    return shmccl_irecv(start, message->count, message->dtype, message->peer, message->tag, comm,
                        &message->request);
}

void test_message_verify(struct test_message *message)
{
    if (message->request)
        CHECK_OK(shmccl_request_wait(message->request));
    else if (message->rank->device)
        CHECK_OK(shmccl_comm_synchronize(message->rank->comm, message->rank->stream));
    message->request = NULL;
    buffer_download(&message->buffer);
    for (size_t position = 0; position < message->buffer.bytes; position++)
        CHECK(message->buffer.contents[position] == byte_at(message, position),
              "byte %zu of %zu is wrong in rank %d's %s rank %d, with tag %d and seed %d", position,
              message->buffer.bytes, message->rank->index, message->end == SEND ? "send to" : "recv from",
              message->peer, message->tag, (int)message->seed);
}

void test_message_finish(struct test_message *message)
{
    test_message_verify(message);
    buffer_free(&message->buffer);
}

void check_message(const struct rank *rank, struct test_message message)
{
    message = test_message_prepare(rank, message);
    CHECK_OK(test_message_issue(&message, rank->stream));
    test_message_finish(&message);
}

void check_message_group(struct test_message *messages, int count)
{
    CHECK_OK(shmccl_group_start());
    for (int index = 0; index < count; index++)
        CHECK_OK(test_message_issue(&messages[index], messages[index].rank->stream));
    CHECK_OK(shmccl_group_end());
    for (int index = 0; index < count; index++)
        test_message_finish(&messages[index]);
}
