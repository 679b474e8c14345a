#include "comm/arguments.h"

#include "base/hash.h"

#define refuse(...) error_set(SHMCCL_ERR_ARGUMENT, __VA_ARGS__)

shmccl_status arguments_check_dtype(const char *name, shmccl_dtype dtype)
{
    if ((unsigned)dtype >= DTYPE_COUNT)
        return refuse("%s: dtype is %d, which is no shmccl_dtype", name, (int)dtype);
    return SHMCCL_OK;
}

shmccl_status arguments_check_rank(const shmccl_comm *comm, const char *name, const char *argument, int rank)
{
    if (rank < 0 || rank >= comm->team.size)
        return refuse("%s: %s is %d, but the ranks are 0 to %d", name, argument, rank, comm->team.size - 1);
    return SHMCCL_OK;
}

shmccl_status arguments_check_count(const char *name, const char *argument, size_t count, shmccl_dtype dtype,
                                    int copies, size_t *bytes)
{
    ptrdiff_t total;
    if (__builtin_mul_overflow(count, dtype_size(dtype) * copies, &total))
        return refuse("%s: %s is %zu, and the size of so many %s overflows", name, argument, count,
                      shmccl_dtype_name(dtype));
    *bytes = count * dtype_size(dtype);
    return SHMCCL_OK;
}

shmccl_status arguments_check_buffer(shmccl_comm *comm, const char *name, const char *argument,
                                     const void *buffer, size_t bytes, shmccl_dtype dtype,
                                     shmccl_stream stream)
{
    if (bytes == 0)
        return SHMCCL_OK;
    if (!buffer)
        return refuse("%s: %s is NULL, but %zu bytes of it are needed", name, argument, bytes);
    if ((uintptr_t)buffer & (dtype_size(dtype) - 1))
        return refuse("%s: %s (%p) is not aligned to the %zu bytes of %s", name, argument, buffer,
                      dtype_size(dtype), shmccl_dtype_name(dtype));
    shmccl_status status = stream == SHMCCL_HOST ? SHMCCL_OK : gpu_check_buffer(comm->gpu, argument, buffer);
    return status == SHMCCL_OK ? SHMCCL_OK : error_set(status, "%s: %s", name, shmccl_last_error());
}

shmccl_status arguments_check_stream(shmccl_comm *comm, const char *name, shmccl_stream stream,
                                     bool *is_captured)
{
    *is_captured = false;
    if (stream == SHMCCL_HOST)
        return SHMCCL_OK;
    TRY(comm_check_attached(comm, name));
    shmccl_status status = gpu_check_stream(comm->gpu, stream, is_captured);
    return status == SHMCCL_OK ? SHMCCL_OK : error_set(status, "%s: %s", name, shmccl_last_error());
}

static shmccl_status check_op(shmccl_comm *comm, const struct arguments *arguments, struct call *call)
{
    shmccl_op op = (unsigned)arguments->op < OP_SCALED_SUM ? arguments->op : OP_SCALED_SUM;
    if (op == OP_SCALED_SUM)
        TRY(scaled_sums_find(&comm->scaled_sums, arguments->name, arguments->op, call));
    if (!op_applies(op, arguments->dtype))
        return refuse("%s: op is %s, which does not apply to dtype %s", arguments->name, op_name(op),
                      shmccl_dtype_name(arguments->dtype));
    call->signature.kind.is.op = op;
    return SHMCCL_OK;
}

static shmccl_status refuse_overlap(const struct arguments *arguments)
{
    return refuse("%s: send (%p) and recv (%p) overlap, but are not in the in-place form", arguments->name,
                  arguments->send, arguments->recv);
}

static shmccl_status check_buffers(shmccl_comm *comm, const struct arguments *arguments, size_t send_bytes,
                                   size_t recv_bytes, struct call *call)
{
    call->input_bytes = send_bytes;
    call->output_bytes = recv_bytes;
    TRY(arguments_check_buffer(comm, arguments->name, "send", arguments->send, send_bytes, arguments->dtype,
                               arguments->stream));
    return arguments_check_buffer(comm, arguments->name, "recv", arguments->recv, recv_bytes,
                                  arguments->dtype, arguments->stream);
}

static shmccl_status check_even(shmccl_comm *comm, const struct arguments *arguments, struct call *call)
{
    const struct collective_traits *traits = &collective_traits[arguments->collective];
    int rank = comm->team.rank;
    int sent = traits->input.per_rank ? comm->team.size : 1;
    int received = traits->output.per_rank ? comm->team.size : 1;
    TRY(arguments_check_count(arguments->name, "count", arguments->count, arguments->dtype,
                              (int)larger(sent, received), &call->bytes));
    call->signature.count = arguments->count;
    size_t send_bytes = traits->input.root_only && rank != arguments->root ? 0 : call->bytes * sent;
    size_t recv_bytes = traits->output.root_only && rank != arguments->root ? 0 : call->bytes * received;
    TRY(check_buffers(comm, arguments, send_bytes, recv_bytes, call));
    call->input = send_bytes ? arguments->send : NULL;
    call->output = recv_bytes ? arguments->recv : NULL;

    /* In place, this rank's own piece is at the same address in both. */
    uintptr_t send = (uintptr_t)arguments->send;
    uintptr_t recv = (uintptr_t)arguments->recv;
    bool is_in_place = send + (sent > 1) * rank * call->bytes == recv + (received > 1) * rank * call->bytes;
    if (!is_in_place && overlap(send, send_bytes, recv, recv_bytes))
        return refuse_overlap(arguments);
    return SHMCCL_OK;
}

/* Also gives the bytes up to the end of the furthest piece. */
static shmccl_status read_pieces(const struct arguments *arguments, const struct pieces *pieces, int size,
                                 struct span *spans, size_t *extent)
{
    if (!pieces->counts)
        return refuse("%s: %s is NULL", arguments->name, pieces->counts_name);
    size_t next = 0;
    *extent = 0;
    for (int rank = 0; rank < size; rank++) {
        size_t bytes;
        size_t offset = next;
        /* With these bounds no sum below can overflow. */
        TRY(arguments_check_count(arguments->name, pieces->counts_name, pieces->counts[rank],
                                  arguments->dtype, size, &bytes));
        if (pieces->offsets)
            TRY(arguments_check_count(arguments->name, pieces->offsets_name, pieces->offsets[rank],
                                      arguments->dtype, 1, &offset));
        spans[rank] = (struct span){offset, bytes};
        next = offset + bytes;
        *extent = bytes ? larger(*extent, next) : *extent;
    }
    return SHMCCL_OK;
}

/* A buffer that is one piece: this rank's. */
static size_t keep_own_piece(int rank, int size, struct span *spans)
{
    for (int other = 0; other < size; other++)
        spans[other] = (struct span){0, other == rank ? spans[rank].bytes : 0};
    return spans[rank].bytes;
}

static shmccl_status check_piece_overlaps(const struct arguments *arguments, int size,
                                          const struct call *call)
{
    for (int a = 0; a < size; a++) {
        uintptr_t output = (uintptr_t)call->output + call->outputs[a].offset;
        for (int b = 0; b < size; b++) {
            uintptr_t input = (uintptr_t)call->input + call->inputs[b].offset;
            if (a < b && overlap(call->outputs[a].offset, call->outputs[a].bytes, call->outputs[b].offset,
                                 call->outputs[b].bytes))
                return refuse("%s: %s makes pieces %d and %d of recv overlap", arguments->name,
                              arguments->recv_pieces->offsets_name, a, b);
            if (!(a == b && input == output) &&
                overlap(output, call->outputs[a].bytes, input, call->inputs[b].bytes))
                return refuse_overlap(arguments);
        }
    }
    return SHMCCL_OK;
}

static void sign_uneven(const struct team *team, const struct arguments *arguments, struct call *call)
{
    struct signature *signature = &call->signature;
    const size_t *counts = arguments->send_pieces->counts;
    uint64_t digest = 0;
    signature->kind.is.is_uneven = true;
    for (int peer = 0; peer < team->size; peer++) {
        if (arguments->collective == COLLECTIVE_ALL_TO_ALL) {
            /* What a sender adds, its receiver takes away. */
            signature->balance += hash_word(hash_word(team->rank, (uint64_t)peer << 32), counts[peer]);
            signature->balance -=
                hash_word(hash_word(peer, (uint64_t)team->rank << 32), arguments->recv_pieces->counts[peer]);
        } else {
            digest = hash_word(digest, counts[peer]);
            signature->count += counts[peer];
        }
    }
    signature->balance += balance_of_equals(digest, team->rank, team->size);
    call->bytes = signature->count * dtype_size(arguments->dtype);
}

__attribute__((noinline)) static shmccl_status
check_uneven(shmccl_comm *comm, const struct arguments *arguments, struct call *call)
{
    const struct collective_traits *traits = &collective_traits[arguments->collective];
    const struct team *team = &comm->team;
    size_t send_bytes;
    size_t recv_bytes;
    TRY(read_pieces(arguments, arguments->send_pieces, team->size, call->inputs, &send_bytes));
    TRY(read_pieces(arguments, arguments->recv_pieces, team->size, call->outputs, &recv_bytes));
    if (call->inputs[team->rank].bytes != call->outputs[team->rank].bytes)
        return refuse(
            "%s: send_counts[%d] and recv_counts[%d] differ, but both are what this rank sends itself",
            arguments->name, team->rank, team->rank);
    if (!traits->input.per_rank)
        send_bytes = keep_own_piece(team->rank, team->size, call->inputs);
    if (!traits->output.per_rank)
        recv_bytes = keep_own_piece(team->rank, team->size, call->outputs);
    TRY(check_buffers(comm, arguments, send_bytes, recv_bytes, call));
    call->input = arguments->send;
    call->output = arguments->recv;
    sign_uneven(team, arguments, call);
    return check_piece_overlaps(arguments, team->size, call);
}

/* Flattened, since for a tiny call these checks are a good part of the time. */
__attribute__((flatten)) shmccl_status arguments_check(shmccl_comm *comm, const struct arguments *arguments,
                                                       struct call *call)
{
    TRY(comm_check(comm, arguments->name));
    TRY(arguments_check_dtype(arguments->name, arguments->dtype));
    TRY(arguments_check_rank(comm, arguments->name, "root", arguments->root));
    call->signature = (struct signature){
        .kind.is = {.collective = arguments->collective, .dtype = arguments->dtype, .root = arguments->root}};
    call->factor.bits = 0;
    call->device_factor = NULL;
    call->stream = arguments->stream;
    if (collective_traits[arguments->collective].reduces)
        TRY(check_op(comm, arguments, call));
    bool is_captured;
    TRY(arguments_check_stream(comm, arguments->name, arguments->stream, &is_captured));
    call->signature.kind.is.is_captured = is_captured;
    if (call->device_factor)
        TRY(arguments_check_buffer(comm, arguments->name, "the factor of op", call->device_factor, 1,
                                   arguments->dtype, arguments->stream));
    return arguments->send_pieces ? check_uneven(comm, arguments, call) : check_even(comm, arguments, call);
}
