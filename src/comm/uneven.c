/* The checks of a call whose shards differ in size. */
#include "comm/arguments.h"

#include "base/hash.h"

/* Also gives the bytes up to the end of the furthest shard. */
static shmccl_status read_shards(const struct arguments *arguments, const struct shards *shards, int size,
                                 struct span *spans, size_t *extent)
{
    if (!shards->counts)
        return error_set(SHMCCL_ERR_ARGUMENT, "%s: %s is NULL", arguments->name, shards->counts_name);
    size_t next = 0;
    *extent = 0;
    for (int rank = 0; rank < size; rank++) {
        size_t bytes;
        size_t offset = next;
        /* With these bounds no sum below can overflow. */
        TRY(arguments_check_count(arguments->name, shards->counts_name, shards->counts[rank],
                                  arguments->dtype, size, &bytes));
        if (shards->offsets)
            TRY(arguments_check_count(arguments->name, shards->offsets_name, shards->offsets[rank],
                                      arguments->dtype, 1, &offset));
        spans[rank] = (struct span){offset, bytes};
        next = offset + bytes;
        *extent = bytes ? larger(*extent, next) : *extent;
    }
    return SHMCCL_OK;
}

/* For a buffer that holds only this rank's shard. Returns its bytes. */
static size_t keep_own_shard(int rank, int size, struct span *spans)
{
    for (int other = 0; other < size; other++)
        spans[other] = (struct span){0, other == rank ? spans[rank].bytes : 0};
    return spans[rank].bytes;
}

static shmccl_status check_shard_overlaps(const struct arguments *arguments, const struct shards *received,
                                          int size, const struct call *call)
{
    for (int a = 0; a < size; a++) {
        uintptr_t output = (uintptr_t)call->output + call->outputs[a].offset;
        for (int b = 0; b < size; b++) {
            uintptr_t input = (uintptr_t)call->input + call->inputs[b].offset;
            if (a < b && overlap(call->outputs[a].offset, call->outputs[a].bytes, call->outputs[b].offset,
                                 call->outputs[b].bytes))
                return error_set(SHMCCL_ERR_ARGUMENT, "%s: %s makes pieces %d and %d of recv overlap",
                                 arguments->name, received->offsets_name, a, b);
            if (!(a == b && input == output) &&
                overlap(output, call->outputs[a].bytes, input, call->inputs[b].bytes))
                return arguments_refuse_overlap(arguments);
        }
    }
    return SHMCCL_OK;
}

static void sign_uneven(const struct team *team, const struct arguments *arguments, const struct shards *sent,
                        const struct shards *received, struct call *call)
{
    struct signature *signature = &call->signature;
    const size_t *counts = sent->counts;
    uint64_t digest = 0;
    signature->kind.is_uneven = true;
    for (int peer = 0; peer < team->size; peer++) {
        if (arguments->collective == COLLECTIVE_ALL_TO_ALL) {
            /* The receiver subtracts what the sender adds, so matching counts sum to zero over all ranks. */
            signature->checksum += hash_word(hash_word(team->rank, (uint64_t)peer << 32), counts[peer]);
            signature->checksum -=
                hash_word(hash_word(peer, (uint64_t)team->rank << 32), received->counts[peer]);
        } else {
            digest = hash_word(digest, counts[peer]);
            signature->count += counts[peer];
        }
    }
    signature->checksum += checksum_of_equals(digest, team->rank, team->size);
    call->bytes = signature->count * dtype_size(arguments->dtype);
}

shmccl_status arguments_check_uneven(shmccl_comm *comm, const struct arguments *arguments,
                                     const struct shards *sent, const struct shards *received,
                                     struct call *call)
{
    TRY(arguments_check_kind(comm, arguments, call));
    const struct collective_traits *traits = &collective_traits[arguments->collective];
    const struct team *team = &comm->team;
    size_t send_bytes;
    size_t recv_bytes;
    TRY(read_shards(arguments, sent, team->size, call->inputs, &send_bytes));
    TRY(read_shards(arguments, received, team->size, call->outputs, &recv_bytes));
    if (call->inputs[team->rank].bytes != call->outputs[team->rank].bytes)
        return error_set(
            SHMCCL_ERR_ARGUMENT,
            "%s: send_counts[%d] and recv_counts[%d] differ, but both are what this rank sends itself",
            arguments->name, team->rank, team->rank);
    if (!traits->input.per_rank)
        send_bytes = keep_own_shard(team->rank, team->size, call->inputs);
    if (!traits->output.per_rank)
        recv_bytes = keep_own_shard(team->rank, team->size, call->outputs);
    TRY(arguments_check_buffers(comm, arguments, send_bytes, recv_bytes, call));
    call->input = arguments->send;
    call->output = arguments->recv;
    sign_uneven(team, arguments, sent, received, call);
    return check_shard_overlaps(arguments, received, team->size, call);
}
