/* Batches against a model of their rule. The ranks take turns, so any communication would hang. */
#include "base/numbers.h"
#include "support/random.h"
#include "support/ranks.h"

#include <shmccl/ddp.h>

#include <criterion/criterion.h>
#include <string.h>

#define MOST_ROWS 64
#define MOST_RANKS 5

/* A batch takes rows while their tokens fit the budget, and at least one. */
struct corpus {
    size_t row_count;
    size_t tokens[MOST_ROWS];
    size_t budget;
};

static size_t split_by_tokens(size_t *rows, size_t count, void *context)
{
    const struct corpus *corpus = context;
    size_t taken = 1;
    for (size_t tokens = corpus->tokens[rows[0]]; taken < count; taken++) {
        tokens += corpus->tokens[rows[taken]];
        if (tokens > corpus->budget)
            break;
    }
    return taken;
}

/* The model: assigns the rows round-robin, notes the batch of each, and returns the number of steps. */
static size_t assign_rows(const struct corpus *corpus, int size, size_t *batch_of)
{
    size_t batches[MOST_RANKS] = {0}, tokens[MOST_RANKS] = {0}, steps = 0;
    for (size_t row = 0; row < corpus->row_count; row++) {
        size_t rank = row % size;
        tokens[rank] += corpus->tokens[row];
        if (batches[rank] == 0 || tokens[rank] > corpus->budget) {
            batches[rank]++;
            tokens[rank] = corpus->tokens[row];
        }
        batch_of[row] = batches[rank] - 1;
        steps = larger(steps, batches[rank]);
    }
    return steps;
}

static void check_epoch(shmccl_ddp_epoch *epoch, const struct corpus *corpus, int rank, int size)
{
    size_t batch_of[MOST_ROWS];
    size_t steps = assign_rows(corpus, size, batch_of);
    CHECK(shmccl_ddp_batch_count(epoch) == steps, "%zu rows make %zu steps", corpus->row_count, steps);
    for (size_t step = 0; step < steps; step++) {
        size_t rows[MOST_ROWS] = {0}, weight = 0;
        for (size_t row = rank; row < corpus->row_count; row += size) {
            if (batch_of[row] == step)
                rows[weight++] = row;
        }
        size_t count = larger(weight, 1);
        CHECK(shmccl_ddp_batch_weight(epoch, step) == weight && shmccl_ddp_batch_size(epoch, step) == count &&
                  memcmp(shmccl_ddp_batch_rows(epoch, step), rows, count * sizeof *rows) == 0,
              "batch %zu of rank %d of %d, with %zu rows", step, rank, size, corpus->row_count);
    }
    CHECK(!shmccl_ddp_batch_rows(epoch, steps) && !shmccl_ddp_batch_size(epoch, steps),
          "a batch past the last");
    shmccl_ddp_epoch_destroy(epoch);
}

static void check_rank(const shmccl_ddp *ddp)
{
    struct random random = {0};
    for (size_t draw = 0; draw < 10 * MOST_ROWS; draw++) {
        bool is_fixed = random_one_in(&random, 2);
        struct corpus corpus = {.row_count = draw % MOST_ROWS, .budget = 1 + random_below(&random, 20)};
        for (size_t row = 0; row < corpus.row_count; row++)
            corpus.tokens[row] = is_fixed ? 1 : random_below(&random, 12);
        shmccl_ddp_epoch *epoch;
        CHECK_OK(is_fixed ? shmccl_ddp_batches(ddp, corpus.row_count, corpus.budget, &epoch)
                          : shmccl_ddp_batches_by(ddp, corpus.row_count, split_by_tokens, &corpus, &epoch));
        check_epoch(epoch, &corpus, shmccl_ddp_rank(ddp), shmccl_ddp_size(ddp));
    }
}

static void follows_the_rule(struct rank *rank)
{
    shmccl_ddp *ddp;
    CHECK_OK(shmccl_ddp_init_comm(rank->comm, -1, &ddp));
    for (int turn = 0; turn < rank->size; turn++) {
        if (turn == rank->index)
            check_rank(ddp);
        ranks_barrier();
    }
    shmccl_ddp_close(ddp);
}

Test(batches, follow_the_rule_for_fixed_sizes_and_token_budgets)
{
    for (int size = 1; size <= MOST_RANKS; size++)
        ranks_run((struct team){.size = size}, follows_the_rule, NULL);
}

static size_t take_the_last(size_t *rows, size_t count, void *answer)
{
    size_t last = rows[count - 1];
    memmove(rows + 1, rows, (count - 1) * sizeof *rows);
    rows[0] = last;
    return *(size_t *)answer;
}

static void heeds_the_splitter(struct rank *rank)
{
    shmccl_ddp *ddp;
    shmccl_ddp_epoch *epoch;
    CHECK_OK(shmccl_ddp_init_comm(rank->comm, -1, &ddp));
    CHECK_ERROR(shmccl_ddp_batches(ddp, 6, 0, &epoch), SHMCCL_ERR_ARGUMENT, "batch_size is 0");
    CHECK_ERROR(shmccl_ddp_batches_by(ddp, 6, NULL, NULL, &epoch), SHMCCL_ERR_ARGUMENT, "splitter is NULL");
    CHECK_ERROR(shmccl_ddp_batches(ddp, SIZE_MAX, 1, &epoch), SHMCCL_ERR_ARGUMENT, "row_count");
    CHECK_ERROR(shmccl_ddp_batches_by(ddp, 6, take_the_last, &(size_t){0}, &epoch), SHMCCL_ERR_ARGUMENT,
                "returned 0");
    CHECK_ERROR(shmccl_ddp_batches_by(ddp, 6, take_the_last, &(size_t){4}, &epoch), SHMCCL_ERR_ARGUMENT,
                "1 to 3 rows");

    CHECK_OK(shmccl_ddp_batches_by(ddp, 6, take_the_last, &(size_t){1}, &epoch));
    for (int batch = 0; batch < 3; batch++)
        CHECK((int)*shmccl_ddp_batch_rows(epoch, batch) == 4 - 2 * batch + rank->index, "batch %d", batch);
    shmccl_ddp_epoch_destroy(epoch);
    shmccl_ddp_close(ddp);
}

Test(batches, a_splitter_may_reorder_rows_but_not_take_none_or_too_many)
{
    ranks_run((struct team){.size = 2}, heeds_the_splitter, NULL);
}
