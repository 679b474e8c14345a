#include "support/trial.h"

#include "base/numbers.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define FILLER 0x3d

struct trial {
    struct rank rank;
    struct call call;
    const struct call_traits *traits;
    bool sends;
    bool receives;
    struct layout send_layout;
    struct layout recv_layout;

    /* In place there is one buffer, and the side without shards starts at this rank's shard of the other. */
    int buffer_count;
    struct buffer buffers[2];
    char *expected[2];
    size_t send_start; /* in elements, in the first buffer */
    size_t recv_start; /* in the last */
};

static void add_buffer(struct trial *trial, size_t count, unsigned shift)
{
    size_t size = shmccl_dtype_size(trial->call.dtype);
    /* Each rank's buffer gets another misalignment. */
    size_t own_shift = shift ? shift + (size_t)trial->rank.index : 0;
    trial->buffers[trial->buffer_count] =
        buffer_make(&trial->rank, trial->call.memory, count * size, own_shift * size);
    trial->expected[trial->buffer_count] = malloc(count * size + 1);
    CHECK(trial->expected[trial->buffer_count++], "out of memory");
}

struct trial *trial_prepare(const struct rank *rank, struct call call)
{
    struct trial *trial = calloc(1, sizeof *trial);
    CHECK(trial, "out of memory");
    const struct call_traits *traits = &call_traits[call.collective];
    trial->rank = *rank;
    trial->call = call;
    trial->traits = traits;
    trial->sends = !traits->only_root_sends || rank->index == call.root;
    trial->receives = !traits->only_root_receives || rank->index == call.root;
    call_send_layout(&call, rank->size, rank->index, &trial->send_layout);
    call_recv_layout(&call, rank->size, rank->index, &trial->recv_layout);
    if (call.in_place) {
        add_buffer(trial, traits->sends_shards ? trial->send_layout.total : trial->recv_layout.total,
                   call.recv_shift);
        trial->send_start = traits->sends_shards ? 0 : trial->recv_layout.offsets[rank->index];
        trial->recv_start = traits->receives_shards ? 0 : trial->send_layout.offsets[rank->index];
    } else {
        add_buffer(trial, trial->send_layout.total, call.send_shift);
        add_buffer(trial, trial->recv_layout.total, call.recv_shift);
    }
    trial_refill(trial, call.seed);
    return trial;
}

static void write_inputs(struct trial *trial)
{
    const struct layout *layout = &trial->send_layout;
    for (int to = 0; to < (trial->traits->sends_shards ? trial->rank.size : 1); to++)
        for (size_t index = 0; index < layout->counts[to]; index++)
            element_set(trial->call.dtype, trial->buffers[0].contents,
                        trial->send_start + layout->offsets[to] + index,
                        call_input(&trial->call, trial->rank.size, trial->rank.index, to, index));
}

static void expect_copies(const struct trial *trial, char *expected)
{
    const struct layout *layout = &trial->recv_layout;
    for (int from = 0; from < trial->rank.size; from++) {
        if (trial->traits->only_root_sends && from != trial->call.root)
            continue;
        for (size_t index = 0; index < layout->counts[from]; index++)
            element_set(trial->call.dtype, expected, trial->recv_start + layout->offsets[from] + index,
                        call_input(&trial->call, trial->rank.size, from, trial->rank.index, index));
    }
}

/* For the block that starts at element `first` of this rank's result. */
static void expect_coded_block(const struct trial *trial, struct operation operation, size_t first,
                               char *expected)
{
    const struct call *call = &trial->call;
    int size = trial->rank.size, rank = trial->rank.index;
    size_t count = smaller(WIRE_BLOCK, trial->recv_layout.total - first);
    size_t in_input = first + (trial->traits->sends_shards ? trial->send_layout.offsets[rank] : 0);
    uint64_t terms[WIRE_BLOCK][SHMCCL_MAX_RANKS];
    double values[WIRE_BLOCK] = {0};
    for (int from = 0; from < size; from++) {
        for (size_t index = 0; index < count; index++)
            values[index] = element_to_number(call->dtype, call_input(call, size, from, rank, first + index));
        wire_round_trip(call->wire, call->dtype, from, in_input, values);
        for (size_t index = 0; index < count; index++)
            terms[index][from] = element_from_number(SHMCCL_FLOAT32, values[index]);
    }
    operation.dtype = SHMCCL_FLOAT32;
    for (size_t index = 0; index < count; index++)
        values[index] = element_to_number(SHMCCL_FLOAT32, reference_reduce(&operation, terms[index], size));
    if (call->wire.codes_result)
        wire_round_trip(call->wire, call->dtype, WIRE_RESULT, in_input, values);
    for (size_t index = 0; index < count; index++)
        element_set(call->dtype, expected, trial->recv_start + first + index,
                    element_from_number(call->dtype, values[index]));
}

static void expect_reduction(const struct trial *trial, char *expected)
{
    const struct call *call = &trial->call;
    int size = trial->rank.size;
    double factors[SHMCCL_MAX_RANKS];
    for (int from = 0; from < size; from++)
        factors[from] = call_factor(call, from);
    struct operation operation = {call->dtype, call->op, size, factors};
    for (size_t first = 0; call->wire.steps && first < trial->recv_layout.total; first += WIRE_BLOCK)
        expect_coded_block(trial, operation, first, expected);
    for (size_t index = 0; !call->wire.steps && index < trial->recv_layout.total; index++) {
        uint64_t inputs[SHMCCL_MAX_RANKS];
        for (int from = 0; from < size; from++)
            inputs[from] = call_input(call, size, from, trial->rank.index, index);
        element_set(call->dtype, expected, trial->recv_start + index,
                    reference_reduce(&operation, inputs, size));
    }
}

void trial_refill(struct trial *trial, uint64_t seed)
{
    trial->call.seed = seed;
    for (int index = 0; index < trial->buffer_count; index++)
        memset(trial->buffers[index].contents, FILLER + index, trial->buffers[index].bytes);
    if (trial->sends)
        write_inputs(trial);
    for (int index = 0; index < trial->buffer_count; index++) {
        memcpy(trial->expected[index], trial->buffers[index].contents, trial->buffers[index].bytes);
        buffer_upload(&trial->buffers[index]);
    }
    if (trial->receives && trial->traits->reduces)
        expect_reduction(trial, trial->expected[trial->buffer_count - 1]);
    else if (trial->receives)
        expect_copies(trial, trial->expected[trial->buffer_count - 1]);
}

struct call_arguments trial_arguments(const struct trial *trial, shmccl_stream stream)
{
    const struct call *call = &trial->call;
    size_t size = shmccl_dtype_size(call->dtype);
    const char *send = trial->buffers[0].start + trial->send_start * size;
    char *recv = trial->buffers[trial->buffer_count - 1].start + trial->recv_start * size;
    if (call->unused_is_null && (!trial->sends || trial->send_layout.total == 0))
        send = NULL;
    if (call->unused_is_null && (!trial->receives || trial->recv_layout.total == 0))
        recv = NULL;
    const struct layout *sent = &trial->send_layout, *received = &trial->recv_layout;
    return (struct call_arguments){send,
                                   recv,
                                   sent->counts,
                                   call->has_offsets ? sent->offsets : NULL,
                                   received->counts,
                                   call->has_offsets ? received->offsets : NULL,
                                   trial->rank.comm,
                                   stream};
}

shmccl_status trial_issue(struct trial *trial, shmccl_stream stream)
{
    const struct call *call = &trial->call;
    const struct call_arguments arguments = trial_arguments(trial, stream);
    if (!trial->traits->reduces || call->op != REFERENCE_SCALED_SUM)
        return call_make(call, &arguments);

    struct call scaled = *call;
    double factor = call_factor(call, trial->rank.index);
    shmccl_status status = shmccl_op_create_scaled_sum(&factor, SHMCCL_FLOAT64, trial->rank.comm, &scaled.op);
    if (status != SHMCCL_OK)
        return status;
    status = call_make(&scaled, &arguments);
    CHECK_OK(shmccl_op_destroy(scaled.op, trial->rank.comm));
    return status;
}

static void compare(const struct trial *trial, const struct buffer *buffer, const char *expected,
                    const char *name)
{
    shmccl_dtype dtype = trial->call.dtype;
    size_t count = buffer->bytes / shmccl_dtype_size(dtype);
    if (memcmp(buffer->contents, expected, buffer->bytes) == 0)
        return;
    for (size_t index = 0; index < count; index++) {
        uint64_t got = element_get(dtype, buffer->contents, index);
        uint64_t wanted = element_get(dtype, expected, index);
        CHECK(trial->traits->reduces ? element_same(dtype, got, wanted) : got == wanted,
              "%s: element %zu of %zu in %s is %g (%#" PRIx64 "), not %g (%#" PRIx64 ")",
              call_describe(&trial->call).text, index, count, name, element_to_number(dtype, got), got,
              element_to_number(dtype, wanted), wanted);
    }
}

void trial_verify(struct trial *trial, shmccl_stream stream)
{
    if (stream != SHMCCL_HOST)
        CHECK(shmccl_comm_synchronize(trial->rank.comm, stream) == SHMCCL_OK, "waiting for %s: %s",
              call_describe(&trial->call).text, shmccl_last_error());
    for (int index = 0; index < trial->buffer_count; index++) {
        buffer_download(&trial->buffers[index]);
        compare(trial, &trial->buffers[index], trial->expected[index],
                index + 1 < trial->buffer_count ? "send" : "recv");
    }
}

void trial_free(struct trial *trial)
{
    for (int index = 0; index < trial->buffer_count; index++) {
        buffer_free(&trial->buffers[index]);
        free(trial->expected[index]);
    }
    free(trial);
}

void check_call(const struct rank *rank, struct call call)
{
    struct trial *trial = trial_prepare(rank, call);
    CHECK(trial_issue(trial, rank->stream) == SHMCCL_OK, "%s: %s", call_describe(&call).text,
          shmccl_last_error());
    trial_verify(trial, rank->stream);
    trial_free(trial);
}
