#include "support/test_message.h"

#include "base/hash.h"

static char byte_at(const struct parcel *parcel, size_t position)
{
    int from = parcel->end == SEND ? parcel->rank->index : parcel->peer;
    int to = parcel->end == SEND ? parcel->peer : parcel->rank->index;
    uint64_t key = parcel->seed << 48 ^ (uint64_t)(from * SHMCCL_MAX_RANKS + to) << 36;
    return (char)(hash_word(key, position / 8) >> position % 8 * 8);
}

void parcel_refill(struct parcel *parcel, uint64_t seed)
{
    parcel->seed = seed;
    for (size_t position = 0; position < parcel->buffer.bytes; position++)
        parcel->buffer.contents[position] =
            (char)(byte_at(parcel, position) ^ (parcel->end == RECV ? -1 : 0));
    buffer_upload(&parcel->buffer);
}

struct parcel parcel_prepare(const struct rank *rank, struct parcel parcel)
{
    size_t size = shmccl_dtype_size(parcel.dtype);
    parcel.rank = rank;
    parcel.buffer = buffer_make(rank, parcel.memory, parcel.count * size, parcel.shift * size);
    parcel_refill(&parcel, parcel.seed);
    return parcel;
}

shmccl_status parcel_issue(struct parcel *parcel, shmccl_stream stream)
{
    char *start = parcel->count ? parcel->buffer.start : NULL;
    if (parcel->end == SEND)
        return shmccl_send(start, parcel->count, parcel->dtype, parcel->peer, parcel->rank->comm, stream);
    return shmccl_recv(start, parcel->count, parcel->dtype, parcel->peer, parcel->rank->comm, stream);
}

shmccl_status parcel_start(struct parcel *parcel)
{
    char *start = parcel->count ? parcel->buffer.start : NULL;
    shmccl_comm *comm = parcel->rank->comm;
    if (parcel->end == SEND)
        return shmccl_isend(start, parcel->count, parcel->dtype, parcel->peer, parcel->tag, comm,
                            &parcel->request);
    return shmccl_irecv(start, parcel->count, parcel->dtype, parcel->peer, parcel->tag, comm,
                        &parcel->request);
}

void parcel_verify(struct parcel *parcel)
{
    if (parcel->request)
        CHECK_OK(shmccl_request_wait(parcel->request));
    else if (parcel->rank->device)
        CHECK_OK(shmccl_comm_synchronize(parcel->rank->comm, parcel->rank->stream));
    parcel->request = NULL;
    buffer_download(&parcel->buffer);
    for (size_t position = 0; position < parcel->buffer.bytes; position++)
        CHECK(parcel->buffer.contents[position] == byte_at(parcel, position),
              "byte %zu of %zu is wrong in rank %d's %s rank %d, with tag %d and seed %d", position,
              parcel->buffer.bytes, parcel->rank->index, parcel->end == SEND ? "send to" : "recv from",
              parcel->peer, parcel->tag, (int)parcel->seed);
}

void parcel_finish(struct parcel *parcel)
{
    parcel_verify(parcel);
    buffer_free(&parcel->buffer);
}

void check_parcel(const struct rank *rank, struct parcel parcel)
{
    parcel = parcel_prepare(rank, parcel);
    CHECK_OK(parcel_issue(&parcel, rank->stream));
    parcel_finish(&parcel);
}

void check_parcels(struct parcel *parcels, int count)
{
    CHECK_OK(shmccl_group_start());
    for (int index = 0; index < count; index++)
        CHECK_OK(parcel_issue(&parcels[index], parcels[index].rank->stream));
    CHECK_OK(shmccl_group_end());
    for (int index = 0; index < count; index++)
        parcel_finish(&parcels[index]);
}
