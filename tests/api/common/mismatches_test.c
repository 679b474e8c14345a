/* Ranks that make different calls. */
#include "api/common/cases.h"
#include "support/injected_fault.h"

#define MOST_BYTES (256 * KIB)

static const struct mismatch {
    struct call calls[2]; /* of all other ranks, and of rank 1 */
    const char *words[2];
} mismatch_cases[] = {
    {{{ALL_REDUCE, SHMCCL_INT32, .count = 2}, {ALL_REDUCE, SHMCCL_INT32, .count = 3}},
     {"(2 x int32", "(3 x int32"}},
    {{{ALL_REDUCE, SHMCCL_INT32, .count = 20000}, {ALL_REDUCE, SHMCCL_INT32, .count = 0}},
     {"(20000 x int32", "(0 x int32"}},
    {{{ALL_REDUCE, SHMCCL_INT32, .count = 9000}, {ALL_REDUCE, SHMCCL_INT32, .count = 60000}},
     {"(9000 x int32", "(60000 x int32"}},
    {{{ALL_REDUCE, SHMCCL_FLOAT16, .count = 20000}, {ALL_REDUCE, SHMCCL_BFLOAT16, .count = 20000}},
     {"x float16", "x bfloat16"}},
    {{{ALL_REDUCE, SHMCCL_INT32, SHMCCL_SUM, .count = 1}, {ALL_REDUCE, SHMCCL_INT32, SHMCCL_MAX, .count = 1}},
     {"int32, sum)", "int32, max)"}},
    /* Each waits for the other's data. */
    {{{BROADCAST, SHMCCL_INT32, .count = 20000, .root = 1}, {BROADCAST, SHMCCL_INT32, .count = 20000}},
     {"root 1)", "root 0)"}},
    /* Each takes itself for the root, so neither waits for data. */
    {{{BROADCAST, SHMCCL_INT32, .count = 1}, {BROADCAST, SHMCCL_INT32, .count = 1, .root = 1}},
     {"root 0)", "root 1)"}},
    {{{ALL_GATHER, SHMCCL_INT32, .count = 9000}, {REDUCE_SCATTER, SHMCCL_INT32, .count = 9000}},
     {"all_gather #2", "reduce_scatter #2"}},
};

static void disagree(struct rank *rank)
{
    const struct mismatch *mismatch = rank->argument;
    struct buffer send = buffer_make(rank, MEMORY_DEVICE, MOST_BYTES, 0);
    struct buffer recv = buffer_make(rank, MEMORY_DEVICE, MOST_BYTES, 0);
    buffer_upload(&send);
    buffer_upload(&recv);
    check_usable(rank);
    ranks_barrier();
    struct call_arguments given = {send.start, recv.start, .comm = rank->comm, .stream = rank->stream};
    shmccl_status status =
        try_finish(rank, rank->comm, call_make(&mismatch->calls[rank->index == 1], &given));
    CHECK_ERROR(status, SHMCCL_ERR_MISMATCH, mismatch->words[0]);
    CHECK_ERROR(status, SHMCCL_ERR_MISMATCH, mismatch->words[1]);
    CHECK_ERROR(shmccl_barrier(rank->comm), SHMCCL_ERR_MISMATCH, "rank 1 (pid");
    buffer_download(&recv);
    buffer_free(&recv);
    buffer_free(&send);
}

CASE(mismatches, of_count_type_operation_root_or_collective_show_both_calls)
{
    for (size_t index = 0; index < LENGTH_OF(mismatch_cases); index++)
        run_on_every_route("auto", (struct team){.size = 3, .settings = "piece=4K"}, disagree,
                           &mismatch_cases[index]);
}

/* Here the two calls may take different routes. */
CASE_ON(mismatches, are_found_under_the_default_plans, "2x4090")
{
    static const struct mismatch far_apart = {
        {{ALL_GATHER, SHMCCL_INT8, .count = 1}, {ALL_REDUCE, SHMCCL_INT8, .count = MOST_BYTES}},
        {"all_gather #2", "all_reduce #2"}};
    for (size_t index = 0; index < LENGTH_OF(mismatch_cases); index++)
        run_plan("auto", "auto", (struct team){.size = 2}, disagree, &mismatch_cases[index]);
    run_plan("auto", "auto", (struct team){.size = 2}, disagree, &far_apart);
}

/* Rank 1 expects an element more from rank 0 than that sends. */
static void disagree_on_a_split(struct rank *rank)
{
    size_t sent[] = {300, 300, 300};
    size_t received[] = {300 + (rank->index == 1), 300, 300};
    struct buffer buffer = buffer_make(rank, MEMORY_DEVICE, 2 * KIB, 0);
    buffer_upload(&buffer);
    shmccl_status issued = shmccl_all_to_all_v(buffer.start, sent, NULL, buffer.start + KIB, received, NULL,
                                               SHMCCL_INT8, rank->comm, rank->stream);
    CHECK_ERROR(try_finish(rank, rank->comm, issued), SHMCCL_ERR_MISMATCH, "the counts of");
    buffer_free(&buffer);
}

CASE(mismatches, of_uneven_counts_fail_every_rank)
{
    run_on_every_route("auto", (struct team){.size = 3, .settings = SMALL_CHUNKS}, disagree_on_a_split, NULL);
}
