/* A bad argument is refused with its name, before anything is sent, so that one rank alone may give it. */
#include "api/common/cases.h"

#define COUNT 8
#define ROOM 256 /* elements in each buffer */

/* Good arguments for every collective of two ranks, of which a test spoils one. */
struct arguments {
    const float *send;
    float *recv;
    size_t count;
    shmccl_dtype dtype;
    shmccl_op op;
    int root;
    shmccl_comm *comm;
    shmccl_stream stream;
};

static shmccl_status call_with(enum collective collective, struct arguments given)
{
    const size_t counts[] = {given.count, given.count};
    struct call_arguments arguments = {given.send, given.recv, counts,     NULL,
                                       counts,     NULL,       given.comm, given.stream};
    return call_make(&(struct call){collective, given.dtype, given.op, given.count, .root = given.root},
                     &arguments);
}

typedef void spoiler(enum collective collective, struct arguments good);

static void spoil_every_collective(struct rank *rank)
{
    spoiler *const *spoil = rank->argument;
    struct buffer buffer = buffer_make(rank, MEMORY_DEVICE, sizeof(float) * 2 * ROOM, 0);
    float *floats = (float *)buffer.start;
    struct arguments good = {floats, floats + ROOM, COUNT,       SHMCCL_FLOAT32, SHMCCL_SUM,
                             0,      rank->comm,    rank->stream};
    for (enum collective collective = 0; collective < COLLECTIVES; collective++) {
        if (rank->index == 0)
            (*spoil)(collective, good);
        CHECK_OK(shmccl_comm_status(rank->comm));
        CHECK_OK(call_with(collective, good));
    }
    check_usable(rank);
    buffer_free(&buffer);
}

#define BAD_ARGUMENTS(name)                                                                             \
    static spoiler name;                                                                                \
    CASE(arguments, name)                                                                               \
    {                                                                                                   \
        run_plan("auto", "auto", (struct team){.size = 2}, spoil_every_collective, &(spoiler *){name}); \
    }                                                                                                   \
    static void name(enum collective collective, struct arguments good)

/* Refuses the good arguments with one of them changed. */
#define REFUSED_WITH(field, value, argument)           \
    do {                                               \
        struct arguments bad = good;                   \
        bad.field = value;                             \
        REFUSED(call_with(collective, bad), argument); \
    } while (0)

BAD_ARGUMENTS(null_pointers_are_refused)
{
    REFUSED_WITH(send, NULL, "send");
    REFUSED_WITH(recv, NULL, "recv");
    REFUSED_WITH(comm, NULL, "comm");
}

BAD_ARGUMENTS(a_root_out_of_range_is_refused)
{
    if (!call_traits[collective].only_root_sends && !call_traits[collective].only_root_receives)
        return;
    REFUSED_WITH(root, -1, "root");
    REFUSED_WITH(root, 2, "root");
}

BAD_ARGUMENTS(an_overflowing_count_is_refused)
{
    REFUSED_WITH(count, SIZE_MAX, "count");
    REFUSED_WITH(count, SIZE_MAX / sizeof(float) + 2, "count");
    /* The size of one shard does not overflow, but that of a shard for each rank does. */
    if (call_traits[collective].sends_shards || call_traits[collective].receives_shards)
        REFUSED_WITH(count, SIZE_MAX / sizeof(float) / 2 + 1, "count");
}

BAD_ARGUMENTS(partly_overlapping_buffers_are_refused)
{
    REFUSED_WITH(send, good.recv + 1, "overlap");
    REFUSED_WITH(send, good.recv - 1, "overlap");
    REFUSED_WITH(send, good.recv + COUNT - 1, "send");
    REFUSED_WITH(send, good.recv - COUNT + 1, "recv");
    /* In place, rank 0 must pass its own shard of the larger buffer, and not rank 1's. */
    if (call_traits[collective].receives_shards)
        REFUSED_WITH(send, good.recv + COUNT, "overlap");
    if (call_traits[collective].sends_shards)
        REFUSED_WITH(send, good.recv - COUNT, "overlap");
}

BAD_ARGUMENTS(misaligned_pointers_are_refused)
{
    REFUSED_WITH(send, (const float *)((uintptr_t)good.send + 2), "send");
    REFUSED_WITH(recv, (float *)((uintptr_t)good.recv + 1), "recv");
}

BAD_ARGUMENTS(unknown_types_and_operations_are_refused)
{
    REFUSED_WITH(dtype, REFERENCE_DTYPES, "dtype");
    REFUSED_WITH(dtype, (shmccl_dtype)-1, "dtype");
    if (!call_traits[collective].reduces)
        return;
    REFUSED_WITH(op, SHMCCL_BXOR + 1, "op");
    REFUSED_WITH(op, SHMCCL_OP_LIMIT, "op");
    REFUSED_WITH(op, (shmccl_op)-1, "op");
}

BAD_ARGUMENTS(an_operation_that_does_not_fit_the_type_is_refused)
{
    if (!call_traits[collective].reduces)
        return;
    for (good.op = 0; good.op <= SHMCCL_BXOR; good.op++)
        for (shmccl_dtype dtype = 0; dtype < REFERENCE_DTYPES; dtype++)
            if (!reference_applies(good.op, dtype)) {
                REFUSED_WITH(dtype, dtype, shmccl_op_name(good.op));
                REFUSED_WITH(dtype, dtype, shmccl_dtype_name(dtype));
            }
}

BAD_ARGUMENTS(a_scaled_sum_that_does_not_fit_or_is_gone_is_refused)
{
    if (!call_traits[collective].reduces)
        return;
    CHECK_OK(shmccl_op_create_scaled_sum(&(float){0.5F}, SHMCCL_FLOAT32, good.comm, &good.op));
    REFUSED_WITH(dtype, SHMCCL_INT32, "factor");
    REFUSED_WITH(dtype, SHMCCL_BOOL, "bool");
    CHECK_OK(shmccl_op_destroy(good.op, good.comm));
    REFUSED(call_with(collective, good), "op");
    REFUSED(shmccl_op_destroy(good.op, good.comm), "op");
}

static void bad_uneven_arrays(struct rank *rank)
{
    struct buffer buffer = buffer_make(rank, MEMORY_DEVICE, sizeof(float) * 2 * ROOM, 0);
    const size_t counts[] = {COUNT, COUNT}, far[] = {0, SIZE_MAX - 1}, overlapping[] = {0, COUNT - 1};
    const struct call_arguments good = {
        buffer.start, (float *)buffer.start + ROOM, counts, NULL, counts, NULL, rank->comm, rank->stream};
    for (enum collective collective = ALL_GATHER_V; collective <= ALL_TO_ALL_V; collective++) {
        const struct call call = {collective, SHMCCL_FLOAT32, .op = SHMCCL_SUM};
        struct call_arguments bad[] = {good, good, good, good, good};
        bad[0].send_counts = bad[1].recv_counts = NULL;
        bad[2].send_offsets = bad[3].recv_offsets = far;
        bad[4].recv_offsets = overlapping;
        if (call_traits[collective].sends_shards) {
            REFUSED(call_make(&call, &bad[0]), "counts");
            REFUSED(call_make(&call, &bad[2]), "offsets");
        }
        if (call_traits[collective].receives_shards) {
            REFUSED(call_make(&call, &bad[1]), "counts");
            REFUSED(call_make(&call, &bad[3]), "offsets");
            REFUSED(call_make(&call, &bad[4]), "overlap");
        }
    }
    check_usable(rank);
    buffer_free(&buffer);
}

CASE(arguments, bad_counts_and_offsets_of_the_uneven_forms_are_refused)
{
    run_plan("auto", "auto", (struct team){.size = 2}, bad_uneven_arrays, NULL);
}

#if !ON_GPU
BAD_ARGUMENTS(a_stream_call_without_a_device_is_refused)
{
    REFUSED_WITH(stream, NULL, "stream");
    REFUSED_WITH(stream, NULL, "shmccl_comm_attach_device");
}
#endif
