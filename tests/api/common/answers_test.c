/* The corners in which collectives are known to go wrong. */
#include "api/common/cases.h"

#include <inttypes.h>
#include <math.h>

static void nothing_to_move(struct rank *rank)
{
    for (enum collective collective = 0; collective < COLLECTIVES; collective++) {
        check_call(rank, (struct call){collective, SHMCCL_FLOAT32, SHMCCL_SUM, 0, .unused_is_null = true});
        check_call(rank, (struct call){collective, SHMCCL_FLOAT32, SHMCCL_SUM, 2, .root = 1});
    }
}

CASE(answers, no_elements_and_fewer_than_ranks_leave_the_next_call_right)
{
    run_on_every_plan((struct team){.size = 3}, nothing_to_move, NULL);
}

static void empty_splits(struct rank *rank)
{
    for (enum collective collective = ALL_GATHER_V; collective <= ALL_TO_ALL_V; collective++)
        for (int empty = 0; empty < rank->size; empty++)
            check_call(rank,
                       (struct call){collective, SHMCCL_INT32, SHMCCL_SUM, 300, empty,
                                     .seed = (uint64_t)empty, .root_is_empty = true, .unused_is_null = true});
    check_usable(rank);
}

CASE(answers, a_rank_may_have_only_empty_splits)
{
    run_on_every_route("auto", (struct team){.size = 3, .settings = SMALL_CHUNKS}, empty_splits, NULL);
    run_on_every_route("ring", (struct team){.size = 3, .settings = SMALL_CHUNKS}, empty_splits, NULL);
}

static void odd_sizes_and_addresses(struct rank *rank)
{
    static const shmccl_dtype dtypes[] = {SHMCCL_INT8, SHMCCL_FLOAT16, SHMCCL_FLOAT32, SHMCCL_UINT64};
    static const size_t counts[] = {1, 2, 3, 17, 333};
    for (unsigned type = 0; type < LENGTH_OF(dtypes); type++)
        for (unsigned index = 0; index < LENGTH_OF(counts); index++)
            check_call(rank, (struct call){index == type ? ALL_GATHER : ALL_REDUCE, dtypes[type], SHMCCL_SUM,
                                           counts[index], .in_place = index == 3, .send_shift = 1 + index,
                                           .recv_shift = 1 + type});
}

CASE(answers, odd_counts_and_addresses_are_right_to_the_last_element)
{
    run_on_every_plan((struct team){.size = 3, .settings = SMALL_CHUNKS}, odd_sizes_and_addresses, NULL);
}

/* An answer written out by hand. Integers that a double cannot hold are `base` plus the numbers. */
struct known {
    shmccl_dtype dtype;
    shmccl_op op;
    double inputs[4];
    double answer;
    uint64_t base;
};

struct known_list {
    const struct known *items;
    size_t count;
};

static void check_known(struct rank *rank, const struct known *known, size_t count)
{
    shmccl_dtype dtype = known->dtype;
    struct buffer buffer = buffer_make(rank, MEMORY_DEVICE, count * shmccl_dtype_size(dtype), 0);
    for (size_t index = 0; index < count; index++)
        element_set(dtype, buffer.contents, index,
                    known->base + element_from_number(dtype, known->inputs[rank->index]));
    buffer_upload(&buffer);
    CHECK_OK(
        shmccl_all_reduce(buffer.start, buffer.start, count, dtype, known->op, rank->comm, rank->stream));
    CHECK_OK(shmccl_comm_synchronize(rank->comm, rank->stream));
    buffer_download(&buffer);
    uint64_t wanted = known->base + element_from_number(dtype, known->answer);
    for (size_t index = 0; index < count; index++)
        CHECK(element_get(dtype, buffer.contents, index) == wanted,
              "%s %s: element %zu is %#" PRIx64 ", not %#" PRIx64, shmccl_dtype_name(dtype),
              shmccl_op_name(known->op), index, element_get(dtype, buffer.contents, index), wanted);
    buffer_free(&buffer);
}

static void known_answers(struct rank *rank)
{
    const struct known_list *list = rank->argument;
    for (size_t index = 0; index < list->count; index++) {
        check_known(rank, &list->items[index], 1);
        check_known(rank, &list->items[index], 301);
    }
}

CASE(answers, sums_of_16_bit_floats_are_rounded_once)
{
    static const struct known items[] = {
        {SHMCCL_BFLOAT16, SHMCCL_SUM, {256, 1, 1, 1}, .answer = 260},
        {SHMCCL_FLOAT16, SHMCCL_AVG, {60000, 60000, 60000, 60000}, .answer = 60000},
    };
    run_on_every_route("auto", (struct team){.size = 4}, known_answers,
                       &(struct known_list){items, LENGTH_OF(items)});
}

CASE(answers, sums_of_8_bit_floats_are_rounded_once_and_saturate)
{
    static const struct known items[] = {
        {SHMCCL_FLOAT8_E4M3, SHMCCL_SUM, {16, 1, 1, 2}, .answer = 20},
        {SHMCCL_FLOAT8_E4M3, SHMCCL_SUM, {448, 448, -448, -416}, .answer = 32},
        {SHMCCL_FLOAT8_E4M3, SHMCCL_SUM, {-448, -448, 0, 0}, .answer = -448},
        {SHMCCL_FLOAT8_E5M2, SHMCCL_SUM, {8, 1, 1, 2}, .answer = 12},
        {SHMCCL_FLOAT8_E5M2, SHMCCL_SUM, {57344, 57344, 0, 0}, .answer = 57344},
        {SHMCCL_FLOAT8_E5M2, SHMCCL_AVG, {57344, 57344, 57344, 57344}, .answer = 57344},
    };
    run_on_every_route("auto", (struct team){.size = 4}, known_answers,
                       &(struct known_list){items, LENGTH_OF(items)});
}

CASE(answers, integer_averages_truncate_and_large_integers_are_exact)
{
    static const struct known items[] = {
        {SHMCCL_INT32, SHMCCL_AVG, {3, 4}, .answer = 3},
        {SHMCCL_INT32, SHMCCL_AVG, {-3, -4}, .answer = -3},
        {SHMCCL_INT8, SHMCCL_AVG, {100, 100}, .answer = -28},
        {SHMCCL_INT64, SHMCCL_SUM, {0x1p53, -1}, .answer = 0x1p53, .base = 1},
        {SHMCCL_INT64, SHMCCL_AVG, {1, 6}, .answer = 3, .base = UINT64_C(1) << 60},
        {SHMCCL_INT64, SHMCCL_MAX, {0, 1}, .answer = 1, .base = UINT64_C(1) << 60},
    };
    run_on_every_plan((struct team){.size = 2}, known_answers, &(struct known_list){items, LENGTH_OF(items)});
}

CASE(answers, bools_are_ored_and_anded_to_0_or_1)
{
    static const struct known items[] = {
        {SHMCCL_BOOL, SHMCCL_SUM, {1, 1, 0}, .answer = 1},
        {SHMCCL_BOOL, SHMCCL_SUM, {128, 128, 0}, .answer = 1},
        {SHMCCL_BOOL, SHMCCL_MAX, {0, 0, 7}, .answer = 1},
        {SHMCCL_BOOL, SHMCCL_MAX, {0, 0, 0}, .answer = 0},
        {SHMCCL_BOOL, SHMCCL_PROD, {2, 4, 32}, .answer = 1},
        {SHMCCL_BOOL, SHMCCL_MIN, {1, 0, 1}, .answer = 0},
    };
    run_on_every_plan((struct team){.size = 3}, known_answers, &(struct known_list){items, LENGTH_OF(items)});
}

/* Rank `root` has a NaN in the vector body and another in the tail. */
static uint64_t with_nans(const struct call *call, int from, size_t index, uint64_t bits)
{
    bool is_nan = from == call->root && (index == 5 || index == call->count - 1);
    return is_nan ? element_from_number(call->dtype, NAN) : bits;
}

static void nans(struct rank *rank)
{
    for (shmccl_dtype dtype = SHMCCL_FLOAT16; dtype <= SHMCCL_FLOAT64; dtype++)
        for (shmccl_op op = SHMCCL_MIN; op <= SHMCCL_MAX; op++)
            for (int holder = 0; holder < rank->size; holder++)
                check_call(rank, (struct call){ALL_REDUCE, dtype, op, 131, holder, .adjust = with_nans});
}

CASE(answers, a_nan_on_any_rank_wins_min_and_max)
{
    run_on_every_plan((struct team){.size = 3}, nans, NULL);
}

static uint64_t subnormal(const struct call *call, int from, size_t index, uint64_t bits)
{
    (void)call, (void)bits;
    return 1 + (index * 7 + (size_t)from) % 31;
}

static void subnormal_averages(struct rank *rank)
{
    for (shmccl_dtype dtype = SHMCCL_FLOAT16; dtype <= SHMCCL_FLOAT64; dtype++)
        check_call(rank, (struct call){ALL_REDUCE, dtype, SHMCCL_AVG, 131, .adjust = subnormal});
}

CASE(answers, subnormals_are_not_flushed_to_zero)
{
    run_on_every_route("auto", (struct team){.size = 3}, subnormal_averages, NULL);
}

/* Every rank gives both buffers, and the trial checks that those which are not outputs keep their bytes. */
static void reduces_to_each_root(struct rank *rank)
{
    for (int root = 0; root < rank->size; root++)
        for (int in_place = 0; in_place < 2; in_place++)
            check_call(rank,
                       (struct call){REDUCE, SHMCCL_FLOAT32, SHMCCL_AVG, 333, root, in_place, .seed = 1});
}

CASE(answers, reduce_leaves_the_other_ranks_buffers_unchanged)
{
    run_on_every_plan((struct team){.size = 3, .settings = SMALL_CHUNKS}, reduces_to_each_root, NULL);
}
