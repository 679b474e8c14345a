#include "support/call.h"

#include "base/numbers.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#define GAP 3 /* elements between shards that have offsets */

const struct call_traits call_traits[COLLECTIVES] = {
    [ALL_REDUCE] = {"all_reduce", .reduces = true},
    [BROADCAST] = {"broadcast", .only_root_sends = true},
    [REDUCE] = {"reduce", .reduces = true, .only_root_receives = true},
    [ALL_GATHER] = {"all_gather", .receives_shards = true},
    [REDUCE_SCATTER] = {"reduce_scatter", .reduces = true, .sends_shards = true},
    [GATHER] = {"gather", .receives_shards = true, .only_root_receives = true},
    [SCATTER] = {"scatter", .sends_shards = true, .only_root_sends = true},
    [ALL_TO_ALL] = {"all_to_all", .sends_shards = true, .receives_shards = true},
    [ALL_GATHER_V] = {"all_gather_v", .receives_shards = true, .is_uneven = true},
    [REDUCE_SCATTER_V] = {"reduce_scatter_v", .reduces = true, .sends_shards = true, .is_uneven = true},
    [ALL_TO_ALL_V] = {"all_to_all_v", .sends_shards = true, .receives_shards = true, .is_uneven = true},
};

static size_t shard_count(const struct call *call, int from, int to)
{
    const struct call_traits *traits = &call_traits[call->collective];
    if (!traits->is_uneven)
        return call->count;
    from = traits->receives_shards ? from : to;
    to = traits->sends_shards ? to : from;
    if (call->root_is_empty && (from == call->root || to == call->root))
        return 0;
    /* In place, the shard from a peer overwrites the shard for it, so the two have the same count. */
    bool swaps = call->in_place && from > to;
    uint64_t drawn = hash_word(hash_word(call->seed, swaps ? to : from), swaps ? from : to);
    return drawn % (call->count + 1);
}

static void lay_out_shards(const struct call *call, int size, bool has_shards, struct layout *layout)
{
    bool is_reversed = call->has_offsets && call_traits[call->collective].is_uneven;
    layout->total = has_shards ? 0 : layout->counts[0];
    for (int step = 0; step < size; step++) {
        int peer = is_reversed ? size - 1 - step : step;
        layout->offsets[peer] = has_shards ? layout->total + (is_reversed ? GAP : 0) : 0;
        if (has_shards)
            layout->total = layout->offsets[peer] + layout->counts[peer];
    }
}

void call_send_layout(const struct call *call, int size, int rank, struct layout *layout)
{
    for (int to = 0; to < size; to++)
        layout->counts[to] = shard_count(call, rank, to);
    lay_out_shards(call, size, call_traits[call->collective].sends_shards, layout);
}

void call_recv_layout(const struct call *call, int size, int rank, struct layout *layout)
{
    for (int from = 0; from < size; from++)
        layout->counts[from] = shard_count(call, from, rank);
    lay_out_shards(call, size, call_traits[call->collective].receives_shards, layout);
}

/* Exact sums stay within the 8 bits of a bfloat16, and exact products within the range of a float16. */
static double float_input(const struct call *call, int size, int from, uint64_t bits)
{
    double sign = bits >> 63 ? -1 : 1;
    bool is_float8 = shmccl_dtype_size(call->dtype) == 1;
    if (call->is_rough)
        return sign * ldexp(1 + (double)(bits >> 11 & 0xfffffffffffff) * 0x1p-52, (int)(bits % 5) - 2);
    if (call->op == SHMCCL_PROD)
        return sign * (from < (is_float8 ? 6 : 12) ? ldexp(1, (int)(bits % 3) - 1) : 1);
    return sign * (double)(1 + bits % (uint64_t)(is_float8 ? (size < 8 ? 8 / size : 1) : 256 / size));
}

/* Inputs are skewed so that the result is not always the same, however many ranks there are. */
static uint64_t reduced_input(const struct call *call, int size, int from, uint64_t bits)
{
    bool is_rare = (bits >> 40) % (uint64_t)(size + 1) == 0;
    bool is_and = call->op == SHMCCL_PROD || call->op == SHMCCL_MIN || call->op == SHMCCL_BAND;
    if (reference_is_float(call->dtype))
        return element_from_number(call->dtype, float_input(call, size, from, bits));
    if (call->dtype == SHMCCL_BOOL)
        return is_rare == is_and ? 0 : 1 + bits % 255;
    if (call->op == SHMCCL_BAND && !is_rare)
        return bits | hash_word(bits, 1) | hash_word(bits, 2);
    if (call->op == SHMCCL_BOR && !is_rare)
        return bits & hash_word(bits, 1) & hash_word(bits, 2);
    return call->op == SHMCCL_PROD ? bits | 1 : bits;
}

uint64_t call_input(const struct call *call, int size, int from, int to, size_t index)
{
    const struct call_traits *traits = &call_traits[call->collective];
    uint64_t shard = (uint64_t)from * SHMCCL_MAX_RANKS + (traits->sends_shards ? to : 0);
    uint64_t bits = hash_word(hash_word(call->seed, shard << 32), index);
    if (traits->reduces)
        bits = reduced_input(call, size, from, bits);
    else if (call->dtype == SHMCCL_BOOL)
        bits %= 2;
    if (call->adjust)
        bits = call->adjust(call, from, index, bits);
    return element_get(call->dtype, &bits, 0);
}

double call_factor(const struct call *call, int rank)
{
    /* The factor depends on the count, so that one left over from an earlier call gives a wrong result. */
    double whole = (rank % 2 ? -1 : 1) * (2 + rank + (int)(call->count % 3));
    return reference_is_float(call->dtype) ? whole / 7 : whole;
}

struct call call_draw(struct random *random, int size, size_t most_bytes)
{
    struct call call = {.collective =
                            random_one_in(random, 4) ? ALL_REDUCE : random_below(random, COLLECTIVES)};
    call.dtype = random_below(random, REFERENCE_DTYPES);
    do
        call.op = random_below(random, REFERENCE_OPS);
    while (!reference_applies(call.op, call.dtype));
    size_t most = most_bytes / shmccl_dtype_size(call.dtype);
    size_t limit = most >> random_below(random, (uint64_t)ilogb((double)most + 1) + 1);
    call.count = random_below(random, limit + 2);
    call.root = (int)random_below(random, (uint64_t)size);
    call.in_place = random_one_in(random, 2);
    call.seed = random_bits(random);
    call.has_offsets = random_one_in(random, 2);
    call.root_is_empty = random_one_in(random, 4);
    call.unused_is_null = random_one_in(random, 2);
    call.send_shift = random_one_in(random, 2) ? random_below(random, 16) : 0;
    call.recv_shift = random_one_in(random, 2) ? random_below(random, 16) : 0;
    return call;
}

shmccl_status call_make(const struct call *call, const struct call_arguments *given)
{
    const void *send = given->send;
    void *recv = given->recv;
    shmccl_comm *comm = given->comm;
    shmccl_stream stream = given->stream;
    switch (call->collective) {
    case ALL_REDUCE:
        return shmccl_all_reduce(send, recv, call->count, call->dtype, call->op, comm, stream);
    case BROADCAST:
        return shmccl_broadcast(send, recv, call->count, call->dtype, call->root, comm, stream);
    case REDUCE:
        return shmccl_reduce(send, recv, call->count, call->dtype, call->op, call->root, comm, stream);
    case ALL_GATHER:
        return shmccl_all_gather(send, recv, call->count, call->dtype, comm, stream);
    case REDUCE_SCATTER:
        return shmccl_reduce_scatter(send, recv, call->count, call->dtype, call->op, comm, stream);
    case GATHER:
        return shmccl_gather(send, recv, call->count, call->dtype, call->root, comm, stream);
    case SCATTER:
        return shmccl_scatter(send, recv, call->count, call->dtype, call->root, comm, stream);
    case ALL_TO_ALL:
        return shmccl_all_to_all(send, recv, call->count, call->dtype, comm, stream);
    case ALL_GATHER_V:
        return shmccl_all_gather_v(send, recv, given->recv_counts, given->recv_offsets, call->dtype, comm,
                                   stream);
    case REDUCE_SCATTER_V:
        return shmccl_reduce_scatter_v(send, recv, given->send_counts, given->send_offsets, call->dtype,
                                       call->op, comm, stream);
    default:
        return shmccl_all_to_all_v(send, given->send_counts, given->send_offsets, recv, given->recv_counts,
                                   given->recv_offsets, call->dtype, comm, stream);
    }
}

struct call_text call_describe(const struct call *call)
{
    const struct call_traits *traits = &call_traits[call->collective];
    struct call_text description;
    snprintf(description.text, sizeof description.text,
             "%s of %zu x %s (%s, root %d, %s, shifts %u and %u, seed %" PRIu64 "%s%s%s%s)", traits->name,
             call->count, shmccl_dtype_name(call->dtype),
             traits->reduces ? reference_op_name(call->op) : "copy", call->root,
             call->in_place ? "in place" : "not in place", call->send_shift, call->recv_shift, call->seed,
             call->is_rough ? ", rough" : "", call->has_offsets ? ", offsets" : "",
             call->root_is_empty ? ", root empty" : "", call->unused_is_null ? ", NULL if unused" : "");
    return description;
}
