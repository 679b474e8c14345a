/* Every collective, type and operation. */
#include "api/common/cases.h"

#include <string.h>

/* A mask of collectives is the argument. */
static void in_place_and_not(struct rank *rank)
{
    const unsigned *chosen = rank->argument;
    for (enum collective collective = 0; collective < COLLECTIVES; collective++)
        for (unsigned form = 0; form < 4 && (*chosen >> collective & 1); form++)
            check_call(rank, (struct call){collective, SHMCCL_INT32, SHMCCL_SUM, .count = form < 2 ? 211 : 70,
                                           .root = (int)form % rank->size, .in_place = form % 2, .seed = form,
                                           .has_offsets = form >= 2, .unused_is_null = form >= 2});
}

static void check_collectives(unsigned chosen)
{
    run_on_every_plan((struct team){.size = 3, .settings = SMALL_CHUNKS}, in_place_and_not, &chosen);
    run_on_every_route("auto", (struct team){.size = 2}, in_place_and_not, &chosen);
    run_plan("auto", "auto", (struct team){.size = 1}, in_place_and_not, &chosen);
}

CASE(collectives, with_a_root_are_right_in_place_and_not)
{
    check_collectives(1U << BROADCAST | 1U << REDUCE | 1U << GATHER | 1U << SCATTER);
}

CASE(collectives, among_all_ranks_are_right_in_place_and_not)
{
    check_collectives(1U << ALL_REDUCE | 1U << ALL_GATHER | 1U << REDUCE_SCATTER | 1U << ALL_TO_ALL);
}

CASE(collectives, with_uneven_counts_are_right_in_place_and_not)
{
    check_collectives(1U << ALL_GATHER_V | 1U << REDUCE_SCATTER_V | 1U << ALL_TO_ALL_V);
}

CASE_ON(collectives, are_right_with_8_ranks, "8x4090")
{
    const unsigned all = ~0U;
    run_plan("auto", "auto", (struct team){.size = 8, .settings = SMALL_CHUNKS}, in_place_and_not, &all);
}

CASE(collectives, are_right_between_threads)
{
    const unsigned all = ~0U;
    struct team team = {.size = 3, .settings = SMALL_CHUNKS, .as_threads = true};
    run_on_every_route("auto", team, in_place_and_not, &all);
}

CASE_ON(collectives, are_right_with_the_most_ranks, "8x4090")
{
    struct team team = {.size = ON_GPU ? SHMCCL_MAX_GPU_RANKS : SHMCCL_MAX_RANKS};
    run_plan("auto", "auto", team, check_each_collective, NULL);
}

static void every_type_and_operation(struct rank *rank)
{
    const bool *is_rough = rank->argument;
    for (shmccl_dtype dtype = 0; dtype < REFERENCE_DTYPES; dtype++)
        for (shmccl_op op = 0; op < REFERENCE_OPS; op++)
            if (reference_applies(op, dtype))
                check_call(rank, (struct call){ALL_REDUCE, dtype, op, 403 / shmccl_dtype_size(dtype),
                                               .seed = op, .is_rough = *is_rough});
}

CASE(operations, are_right_for_every_type_in_a_ring)
{
    run_on_every_route("ring", (struct team){.size = 3}, every_type_and_operation, &(bool){false});
}

CASE(operations, are_right_for_every_type_in_rank_order)
{
    run_on_every_route("direct", (struct team){.size = 3}, every_type_and_operation, &(bool){true});
    run_plan("auto", "auto", (struct team){.size = 2}, every_type_and_operation, &(bool){true});
}

/* A thread of a kernel holds half as many 8-bit floats as other bytes, so these take it several passes. */
static void long_8_bit_floats(struct rank *rank)
{
    for (shmccl_dtype dtype = SHMCCL_FLOAT8_E4M3; dtype <= SHMCCL_FLOAT8_E5M2; dtype++)
        check_call(rank,
                   (struct call){ALL_REDUCE, dtype, SHMCCL_SUM, 20011, .send_shift = 1, .is_rough = true});
}

CASE(operations, are_right_for_long_buffers_of_8_bit_floats)
{
    run_on_every_route("direct", (struct team){.size = 2}, long_8_bit_floats, NULL);
}

CASE(operations, apply_to_a_rank_alone)
{
    run_on_every_route("auto", (struct team){.size = 1}, every_type_and_operation, &(bool){true});
}

static void scaled_sums(struct rank *rank)
{
    static const enum collective reducing[] = {ALL_REDUCE, REDUCE, REDUCE_SCATTER, REDUCE_SCATTER_V};
    static const shmccl_dtype dtypes[] = {SHMCCL_BFLOAT16, SHMCCL_FLOAT64, SHMCCL_INT32, SHMCCL_FLOAT32};
    for (size_t index = 0; index < 2 * LENGTH_OF(reducing); index++)
        check_call(rank,
                   (struct call){reducing[index / 2], dtypes[index % LENGTH_OF(dtypes)], REFERENCE_SCALED_SUM,
                                 index % 3 ? 203 : 3, .root = 2, .in_place = index % 2, .is_rough = true});
}

CASE(operations, the_scaled_sum_takes_each_ranks_own_factor)
{
    run_on_every_plan((struct team){.size = 3, .settings = SMALL_CHUNKS}, scaled_sums, NULL);
}

/* Each rank gives 10 and a factor of its number plus 2. All of the operations exist at once. */
static void factors_of_every_type(struct rank *rank)
{
    shmccl_op ops[SHMCCL_BOOL];
    for (shmccl_dtype dtype = 0; dtype < SHMCCL_BOOL; dtype++) {
        uint64_t factor = element_from_number(dtype, rank->index + 2 + dtype);
        CHECK_OK(shmccl_op_create_scaled_sum(&factor, dtype, rank->comm, &ops[dtype]));
    }
    struct buffer buffer = buffer_make(rank, MEMORY_DEVICE, sizeof(float), 0);
    for (shmccl_dtype dtype = 0; dtype < SHMCCL_BOOL; dtype++) {
        float value = 10;
        memcpy(buffer.contents, &value, sizeof value);
        buffer_upload(&buffer);
        CHECK_OK(shmccl_all_reduce(buffer.start, buffer.start, 1, SHMCCL_FLOAT32, ops[dtype], rank->comm,
                                   rank->stream));
        CHECK_OK(shmccl_op_destroy(ops[dtype], rank->comm));
        CHECK_OK(shmccl_comm_synchronize(rank->comm, rank->stream));
        buffer_download(&buffer);
        memcpy(&value, buffer.contents, sizeof value);
        CHECK(value == 50 + 20 * dtype, "factors of %s give %g", shmccl_dtype_name(dtype), value);
    }
    buffer_free(&buffer);
}

CASE(operations, a_factor_may_be_of_any_numeric_type)
{
    run_plan("auto", "auto", (struct team){.size = 2}, factors_of_every_type, NULL);
}
