/*
 * Checks a collective's arguments and turns them into a call. Every error names its argument. The checks are
 * inline, since they are a good part of an LL call's time, and most of them vanish for a known collective.
 */
#pragma once

#include "comm/comm.h"

/* The shards of one buffer of an uneven call, and the names of the two arguments. */
struct shards {
    const size_t *counts;
    const size_t *offsets;
    const char *counts_name;
    const char *offsets_name;
};

struct arguments {
    const char *name;
    enum collective collective;
    const void *send;
    void *recv;
    size_t count;
    shmccl_dtype dtype;
    shmccl_op op;
    int root;
    shmccl_stream stream;
};

/* ---- The checks that sends and receives share with collectives. `name` is the call's. ---- */

static inline shmccl_status arguments_check_dtype(const char *name, shmccl_dtype dtype)
{
    if ((unsigned)dtype >= DTYPE_COUNT)
        return error_set(SHMCCL_ERR_ARGUMENT, "%s: dtype is %d, which is no shmccl_dtype", name, (int)dtype);
    return SHMCCL_OK;
}

static inline shmccl_status arguments_check_rank(const shmccl_comm *comm, const char *name,
                                                 const char *argument, int rank)
{
    if (rank < 0 || rank >= comm->team.size)
        return error_set(SHMCCL_ERR_ARGUMENT, "%s: %s is %d, but the ranks are 0 to %d", name, argument, rank,
                         comm->team.size - 1);
    return SHMCCL_OK;
}

/* Gives the bytes of `count` elements, which must fit in memory `copies` times. */
static inline shmccl_status arguments_check_count(const char *name, const char *argument, size_t count,
                                                  shmccl_dtype dtype, int copies, size_t *bytes)
{
    ptrdiff_t total;
    if (__builtin_mul_overflow(count, dtype_size(dtype) * copies, &total))
        return error_set(SHMCCL_ERR_ARGUMENT, "%s: %s is %zu, and the size of so many %s overflows", name,
                         argument, count, shmccl_dtype_name(dtype));
    *bytes = count * dtype_size(dtype);
    return SHMCCL_OK;
}

/* A buffer of no bytes may be anything. */
static inline shmccl_status arguments_check_buffer(shmccl_comm *comm, const char *name, const char *argument,
                                                   const void *buffer, size_t bytes, shmccl_dtype dtype,
                                                   shmccl_stream stream, bool is_captured)
{
    if (bytes == 0)
        return SHMCCL_OK;
    if (!buffer)
        return error_set(SHMCCL_ERR_ARGUMENT, "%s: %s is NULL, but %zu bytes of it are needed", name,
                         argument, bytes);
    if ((uintptr_t)buffer & (dtype_size(dtype) - 1))
        return error_set(SHMCCL_ERR_ARGUMENT, "%s: %s (%p) is not aligned to the %zu bytes of %s", name,
                         argument, buffer, dtype_size(dtype), shmccl_dtype_name(dtype));
    shmccl_status status =
        stream == SHMCCL_HOST ? SHMCCL_OK : gpu_check_buffer(comm->gpu, argument, buffer, is_captured);
    return status == SHMCCL_OK ? SHMCCL_OK : error_set(status, "%s: %s", name, shmccl_last_error());
}

static inline shmccl_status arguments_check_stream(shmccl_comm *comm, const char *name, shmccl_stream stream,
                                                   struct stream_facts *facts)
{
    *facts = (struct stream_facts){0};
    if (stream == SHMCCL_HOST)
        return SHMCCL_OK;
    TRY(comm_check_attached(comm, name));
    shmccl_status status = gpu_check_stream(comm->gpu, stream, facts);
    return status == SHMCCL_OK ? SHMCCL_OK : error_set(status, "%s: %s", name, shmccl_last_error());
}

/* ---- Collectives ---- */

/* All but the buffers and their sizes. */
static inline shmccl_status arguments_check_kind(shmccl_comm *comm, const struct arguments *arguments,
                                                 struct call *call)
{
    const char *name = arguments->name;
    shmccl_op op = (unsigned)arguments->op < OP_SCALED_SUM ? arguments->op : OP_SCALED_SUM;
    TRY(comm_check(comm, name));
    TRY(arguments_check_dtype(name, arguments->dtype));
    TRY(arguments_check_rank(comm, name, "root", arguments->root));
    struct stream_facts facts;
    TRY(arguments_check_stream(comm, name, arguments->stream, &facts));
    call->is_device_current = facts.is_device_current;
    struct call_kind kind = {.collective = arguments->collective,
                             .dtype = arguments->dtype,
                             .op = op,
                             .root = arguments->root,
                             .is_captured = facts.is_captured};
    call->signature = (struct signature){.kind = kind};
    call->factor.bits = 0;
    call->device_factor = NULL;
    call->stream = arguments->stream;
    if (op == OP_SCALED_SUM)
        TRY(scaled_sums_find(&comm->scaled_sums, name, arguments->op, call));
    if (!op_applies(op, arguments->dtype))
        return error_set(SHMCCL_ERR_ARGUMENT, "%s: op is %s, which does not apply to dtype %s", name,
                         op_name(op), shmccl_dtype_name(arguments->dtype));
    if (!call->device_factor)
        return SHMCCL_OK;
    return arguments_check_buffer(comm, name, "the factor of op", call->device_factor, 1, arguments->dtype,
                                  arguments->stream, call->signature.kind.is_captured);
}

static inline shmccl_status arguments_refuse_overlap(const struct arguments *arguments)
{
    return error_set(SHMCCL_ERR_ARGUMENT,
                     "%s: send (%p) and recv (%p) overlap, but are not in the in-place form", arguments->name,
                     arguments->send, arguments->recv);
}

static inline shmccl_status arguments_check_buffers(shmccl_comm *comm, const struct arguments *arguments,
                                                    size_t send_bytes, size_t recv_bytes, struct call *call)
{
    call->input_bytes = send_bytes;
    call->output_bytes = recv_bytes;
    TRY(arguments_check_buffer(comm, arguments->name, "send", arguments->send, send_bytes, arguments->dtype,
                               arguments->stream, call->signature.kind.is_captured));
    return arguments_check_buffer(comm, arguments->name, "recv", arguments->recv, recv_bytes,
                                  arguments->dtype, arguments->stream, call->signature.kind.is_captured);
}

/* Fills in all of `call` but its plan. */
static inline shmccl_status arguments_check_even(shmccl_comm *comm, const struct arguments *arguments,
                                                 struct call *call)
{
    TRY(arguments_check_kind(comm, arguments, call));
    const struct collective_traits *traits = &collective_traits[arguments->collective];
    int rank = comm->team.rank;
    int sent = traits->input.per_rank ? comm->team.size : 1;
    int received = traits->output.per_rank ? comm->team.size : 1;
    TRY(arguments_check_count(arguments->name, "count", arguments->count, arguments->dtype,
                              (int)larger(sent, received), &call->bytes));
    call->signature.count = arguments->count;
    size_t send_bytes = traits->input.root_only && rank != arguments->root ? 0 : call->bytes * sent;
    size_t recv_bytes = traits->output.root_only && rank != arguments->root ? 0 : call->bytes * received;
    TRY(arguments_check_buffers(comm, arguments, send_bytes, recv_bytes, call));
    call->input = send_bytes ? arguments->send : NULL;
    call->output = recv_bytes ? arguments->recv : NULL;

    /* In place, this rank's own shard is at the same address in both. */
    uintptr_t send = (uintptr_t)arguments->send;
    uintptr_t recv = (uintptr_t)arguments->recv;
    bool is_in_place = send + (sent > 1) * rank * call->bytes == recv + (received > 1) * rank * call->bytes;
    if (!is_in_place && overlap(send, send_bytes, recv, recv_bytes))
        return arguments_refuse_overlap(arguments);
    return SHMCCL_OK;
}

/* The same for an uneven call. A buffer that is one shard is given the other's shards. */
shmccl_status arguments_check_uneven(shmccl_comm *comm, const struct arguments *arguments,
                                     const struct shards *sent, const struct shards *received,
                                     struct call *call);
