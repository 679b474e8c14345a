/*
 * The gradients after a step. Rank r mostly gives 2r + 1 times the pattern, so the mean is `size` times it.
 */
#include "api/ddp/toy.h"
#include "base/clock.h"
#include "base/numbers.h"
#include "support/odd_float_mode.h"
#include "support/random.h"

#include <float.h>
#include <math.h>
#include <pthread.h>

static double odd(const struct rank *rank)
{
    return 2 * rank->index + 1;
}

static const struct toy_parameter mixed[] = {{"a", 70, SHMCCL_FLOAT32}, {"b", 129, SHMCCL_BFLOAT16},
                                             {"c", 1, SHMCCL_FLOAT64},  {"d", 0, SHMCCL_FLOAT32},
                                             {"e", 65, SHMCCL_FLOAT16}, {"f", 3, SHMCCL_FLOAT32},
                                             {"g", 9, SHMCCL_BFLOAT16}, {0}};

TOY_TEST(step, averages_mixed_types_in_whatever_order_each_rank_marks_them)
{
    static const size_t bucket_sizes[] = {0, 512, 25 * MIB};
    struct random random = {rank->index};
    for (size_t i = 0; i < LENGTH_OF(bucket_sizes); i++) {
        struct toy toy = toy_wrap(rank, mixed, bucket_sizes[i]);
        for (int step = 1; step <= 3; step++) {
            /* The count is prime, so every stride visits all. */
            int first = random_below(&random, toy.count);
            int stride = 1 + random_below(&random, toy.count - 1);
            for (int turn = 0; turn < toy.count; turn++)
                toy_backward(&toy, (first + turn * stride) % toy.count, step * odd(rank));
            CHECK_OK(shmccl_ddp_finish(toy.model));
            for (int parameter = 0; parameter < toy.count; parameter++)
                CHECK_GRADIENT(&toy, parameter, step * rank->size);
        }
        toy_destroy(&toy);
    }
}

TOY_TEST(step, gradients_start_at_zero_and_can_be_zeroed_again)
{
    struct toy toy = toy_wrap(rank, mixed, 512);
    for (int round = 0; round < 2; round++) {
        for (int parameter = 0; parameter < toy.count; parameter++) {
            CHECK((uintptr_t)shmccl_ddp_gradient(toy.model, parameter) % 128 == 0,
                  "a gradient is not aligned");
            CHECK_GRADIENT(&toy, parameter, 0);
        }
        toy_pass(&toy, 1);
        CHECK_OK(shmccl_ddp_zero_gradients(toy.model));
    }
    toy_destroy(&toy);
}

TOY_TEST(step, an_unused_gradient_counts_as_zero_and_all_learn_what_nobody_used)
{
    struct toy toy = toy_wrap(rank, toy_layers, TOY_SMALL_BUCKETS);
    toy_pass(&toy, NAN);
    if (rank->index == rank->size - 1)
        toy_backward(&toy, 2, 5 * rank->size);
    toy_backward(&toy, 0, odd(rank));
    CHECK_OK(shmccl_ddp_finish(toy.model));

    CHECK_GRADIENT(&toy, 0, rank->size);
    CHECK_GRADIENT(&toy, 1, 0);
    CHECK_GRADIENT(&toy, 2, 5);
    for (int parameter = 0; parameter < toy.count; parameter++)
        CHECK(shmccl_ddp_was_used(toy.model, parameter) == (parameter != 1), "use of parameter %d",
              parameter);
    toy_destroy(&toy);
}

TOY_TEST(step, no_sync_sends_nothing_and_the_next_step_averages_what_it_left)
{
    struct toy toy = toy_wrap(rank, toy_layers, TOY_SMALL_BUCKETS);
    CHECK_OK(shmccl_ddp_no_sync(toy.model, true));
    for (int pass = 0; pass <= rank->index; pass++)
        toy_pass(&toy, odd(rank));
    ranks_barrier();
    CHECK_GRADIENT(&toy, 2, odd(rank));

    CHECK_OK(shmccl_ddp_no_sync(toy.model, false));
    toy_backward(&toy, 0, 2 * odd(rank));
    CHECK_OK(shmccl_ddp_finish(toy.model));
    CHECK_GRADIENT(&toy, 0, 2 * rank->size);
    CHECK_GRADIENT(&toy, 2, rank->size);
    CHECK(shmccl_ddp_was_used(toy.model, 2), "a use under no_sync was forgotten");
    toy_destroy(&toy);
}

TOY_TEST(step, weights_last_for_one_step_and_a_filler_adds_nothing_even_if_not_finite)
{
    static const double weights[] = {5, 15, 0};
    static const double multiples[] = {4, 8, INFINITY};
    struct toy toy = toy_wrap(rank, mixed, 512);
    CHECK_OK(shmccl_ddp_set_weight(toy.model, weights[rank->index]));
    toy_pass(&toy, multiples[rank->index]);
    for (int parameter = 0; parameter < toy.count; parameter++)
        CHECK_GRADIENT(&toy, parameter, rank->size == 1 ? 4 : 7);

    toy_pass(&toy, odd(rank));
    CHECK_GRADIENT(&toy, 0, rank->size);

    CHECK_OK(shmccl_ddp_set_weight(toy.model, 0));
    toy_pass(&toy, NAN);
    CHECK_GRADIENT(&toy, 0, 0);
    toy_destroy(&toy);
}

TOY_TEST(step, bfloat16_on_the_wire_rounds_float32_alone)
{
    const double fine = 1 - 0x1p-16;
    struct toy toy = toy_describe(rank, mixed);
    CHECK_OK(shmccl_ddp_set_bucket_bytes(toy.model, 0));
    CHECK_OK(shmccl_ddp_set_wire_dtype(toy.model, SHMCCL_BFLOAT16));
    CHECK_OK(shmccl_ddp_wrap(toy.model));
    for (int parameter = 0; parameter < toy.count; parameter++)
        toy_backward(&toy, parameter, fine * odd(rank));
    CHECK_OK(shmccl_ddp_finish(toy.model));
    CHECK_GRADIENT(&toy, 0, rank->size == 1 ? fine : rank->size);
    CHECK_GRADIENT(&toy, 5, rank->size == 1 ? fine : rank->size);
    CHECK_GRADIENT(&toy, 2, fine * rank->size);
    toy_destroy(&toy);
}

TOY_TEST(step, a_second_mark_names_the_parameter_and_spoils_nothing)
{
    struct toy toy = toy_wrap(rank, toy_layers, TOY_SMALL_BUCKETS);
    toy_backward(&toy, 2, odd(rank));
    toy_backward(&toy, 1, odd(rank));
    CHECK_ERROR(shmccl_ddp_mark_ready(toy.model, 1), SHMCCL_ERR_ARGUMENT, "\"middle\" was marked twice");
    toy_backward(&toy, 0, odd(rank));
    CHECK_OK(shmccl_ddp_finish(toy.model));
    CHECK_GRADIENT(&toy, 1, rank->size);
    toy_destroy(&toy);
}

static void refuses_misuse(struct rank *rank)
{
    struct toy toy = toy_wrap(rank, toy_layers, TOY_SMALL_BUCKETS);
    shmccl_ddp_model *model = toy.model;
    static const double bad_weights[] = {-1, NAN, INFINITY};
    for (size_t i = 0; i < LENGTH_OF(bad_weights); i++)
        CHECK_ERROR(shmccl_ddp_set_weight(model, rank->index == 1 ? bad_weights[i] : 1), SHMCCL_ERR_ARGUMENT,
                    "rank 1 gave the weight");
    CHECK_ERROR(shmccl_ddp_mark_ready(model, 3), SHMCCL_ERR_ARGUMENT, "no parameter 3");
    CHECK(!shmccl_ddp_gradient(model, -1), "parameter -1 has a gradient");

    toy_backward(&toy, 2, odd(rank));
    CHECK_ERROR(shmccl_ddp_no_sync(model, true), SHMCCL_ERR_ARGUMENT, "under way");
    CHECK_ERROR(shmccl_ddp_set_weight(model, 1), SHMCCL_ERR_ARGUMENT, "under way");
    CHECK_ERROR(shmccl_ddp_zero_gradients(model), SHMCCL_ERR_ARGUMENT, "under way");
    CHECK_ERROR(shmccl_ddp_broadcast_parameters(model), SHMCCL_ERR_ARGUMENT, "under way");
    CHECK_OK(shmccl_ddp_finish(model));
    CHECK_GRADIENT(&toy, 2, rank->size);
    toy_destroy(&toy);
}

CASE(step, refuses_misuse_and_goes_on)
{
    ranks_run((struct team){.size = 2, .on_gpu = ON_GPU}, refuses_misuse, NULL);
}

/* Least squares in one unknown: the gradient of row i at w = 0 is -x * y. */
static double mean_gradient(const size_t *rows, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum -= sin(rows[i] + 1.0) * exp(rows[i] / 9.0);
    return sum / count;
}

static void uneven_batches(struct rank *rank)
{
    static const struct toy_parameter slope[] = {{"slope", 1, SHMCCL_FLOAT64}, {0}};
    const size_t row_count = *(const size_t *)rank->argument;
    const size_t step_rows = 2 * rank->size;
    struct toy toy = toy_wrap(rank, slope, 0);
    void *place = shmccl_ddp_gradient(toy.model, 0);
    shmccl_ddp_epoch *epoch;
    CHECK_OK(shmccl_ddp_batches(toy.ddp, row_count, 2, &epoch));
    CHECK(shmccl_ddp_batch_count(epoch) == divide_up(row_count, step_rows), "the number of steps");
    for (size_t step = 0; step < shmccl_ddp_batch_count(epoch); step++) {
        CHECK_OK(shmccl_ddp_set_weight(toy.model, shmccl_ddp_batch_weight(epoch, step)));
        double gradient =
            mean_gradient(shmccl_ddp_batch_rows(epoch, step), shmccl_ddp_batch_size(epoch, step));
        toy_copy(&toy, place, &gradient, sizeof gradient);
        CHECK_OK(shmccl_ddp_mark_ready(toy.model, 0));
        CHECK_OK(shmccl_ddp_finish(toy.model));
        toy_copy(&toy, &gradient, place, sizeof gradient);

        size_t rows[2 * SHMCCL_MAX_RANKS];
        size_t count = smaller(step_rows, row_count - step * step_rows);
        for (size_t i = 0; i < count; i++)
            rows[i] = step * step_rows + i;
        double alone = mean_gradient(rows, count);
        CHECK(fabs(gradient - alone) < 1e-14, "step %zu gave %.17g, not %.17g", step, gradient, alone);
    }
    shmccl_ddp_epoch_destroy(epoch);
    toy_destroy(&toy);
}

CASE(step, uneven_batches_and_fillers_give_the_gradient_of_one_process)
{
    static const size_t row_counts[] = {1, 7, 10, 14};
    for (size_t i = 0; i < LENGTH_OF(row_counts); i++)
        ranks_run((struct team){.size = 3, .on_gpu = ON_GPU}, uneven_batches, &row_counts[i]);
}

static void *abort_job(void *ddp)
{
    shmccl_ddp_abort(ddp);
    return NULL;
}

static shmccl_ddp_model *wrap_again(const struct toy *toy)
{
    shmccl_ddp_model *model;
    CHECK_OK(shmccl_ddp_model_create(toy->ddp, toy->rank->stream, &model));
    CHECK_OK(shmccl_ddp_add_parameter(model, "shared", toy->values[0].start, 1, SHMCCL_FLOAT32, NULL));
    CHECK_OK(shmccl_ddp_wrap(model));
    return model;
}

/* Rank 0 never joins the step, and keeps its models until the other's waits have ended. */
static void aborts_from_a_thread(struct rank *rank)
{
    struct toy toy = toy_wrap(rank, toy_layers, TOY_SMALL_BUCKETS);
    shmccl_ddp_model *gone = wrap_again(&toy);
    shmccl_ddp_model *second = wrap_again(&toy);
    shmccl_ddp_model_destroy(gone);
    ranks_barrier();
    if (rank->index == 0) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, abort_job, toy.ddp) == 0, "no thread");
        pthread_join(thread, NULL);
    } else {
        CHECK_ERROR(shmccl_ddp_finish(toy.model), SHMCCL_ERR_ABORTED, "rank 0");
        CHECK_ERROR(shmccl_ddp_finish(second), SHMCCL_ERR_ABORTED, "rank 0");
    }
    CHECK_ERROR(shmccl_ddp_barrier(toy.ddp), SHMCCL_ERR_ABORTED, "rank 0");
    ranks_barrier();
    shmccl_ddp_abort(NULL);
    shmccl_ddp_model_destroy(second);
    toy_destroy(&toy);
}

CASE_ON(step, an_abort_ends_the_waits_of_the_job_and_of_all_its_models, "2x4090")
{
    ranks_run((struct team){.size = 2, .on_gpu = ON_GPU}, aborts_from_a_thread, NULL);
}

static void aborts_while_idle(struct rank *rank)
{
    struct toy toy = toy_wrap(rank, toy_layers, TOY_SMALL_BUCKETS);
    ranks_barrier();
    shmccl_ddp_abort(toy.ddp);
    CHECK_ERROR(shmccl_ddp_barrier(toy.ddp), SHMCCL_ERR_ABORTED, NULL);
    toy_destroy(&toy);
}

CASE_ON(step, an_abort_returns_where_failures_stop_the_streams, "2x4090")
{
    ranks_run((struct team){2, "on_failure=stop", .on_gpu = ON_GPU}, aborts_while_idle, NULL);
}

#define REFUSED_IN_GROUP(call) CHECK_ERROR(call, SHMCCL_ERR_UNSUPPORTED, "cannot be part of a group")

static const char *must_not_run(void *context)
{
    CHECK(context, "the task ran");
    return NULL;
}

TOY_TEST(step, a_group_refuses_the_calls_that_need_their_own_results)
{
    struct toy toy = toy_describe(rank, toy_layers);
    CHECK_OK(shmccl_group_start());
    REFUSED_IN_GROUP(shmccl_ddp_init(SHMCCL_DDP_CPU, NULL, &(shmccl_ddp *){NULL}));
    REFUSED_IN_GROUP(shmccl_ddp_on_primary(toy.ddp, must_not_run, NULL));
    REFUSED_IN_GROUP(shmccl_ddp_broadcast(toy.ddp, &(void *){NULL}, &(size_t){0}));
    REFUSED_IN_GROUP(shmccl_ddp_wrap(toy.model));
    CHECK_OK(shmccl_group_end());
    CHECK_OK(shmccl_ddp_wrap(toy.model));

    double loss = 1;
    uint64_t tokens = 1;
    toy_write(&toy, 0, shmccl_ddp_gradient(toy.model, 0), 2 * rank->index + 1);
    CHECK_OK(shmccl_group_start());
    CHECK_OK(shmccl_ddp_totals(toy.ddp, &loss, &tokens));
    REFUSED_IN_GROUP(shmccl_ddp_set_weight(toy.model, 1));
    if (ON_GPU) {
        REFUSED_IN_GROUP(shmccl_ddp_broadcast_parameters(toy.model));
        REFUSED_IN_GROUP(shmccl_ddp_broadcast_buffers(toy.model));
        REFUSED_IN_GROUP(shmccl_ddp_mark_ready(toy.model, 0));
    } else {
        CHECK_OK(shmccl_ddp_broadcast_parameters(toy.model));
        CHECK_OK(shmccl_ddp_mark_ready(toy.model, 0));
    }
    REFUSED_IN_GROUP(shmccl_ddp_finish(toy.model));
    CHECK_OK(shmccl_group_end());
    CHECK(loss == rank->size && tokens == (uint64_t)rank->size, "the totals are wrong");
    if (ON_GPU)
        CHECK_OK(shmccl_ddp_mark_ready(toy.model, 0));
    CHECK_OK(shmccl_ddp_finish(toy.model));
    CHECK_GRADIENT(&toy, 0, rank->size);
    CHECK(shmccl_ddp_was_used(toy.model, 0), "the mark is lost");
    toy_destroy(&toy);
}

static void *shorten_timeout(void *comm)
{
    clock_sleep(0.05);
    CHECK_OK(shmccl_comm_set_timeout(comm, 0.1));
    return NULL;
}

static void waits_for_a_stuck_rank(struct rank *rank)
{
    struct toy toy = toy_wrap(rank, toy_layers, TOY_SMALL_BUCKETS);
    ranks_barrier();
    if (rank->index == 0) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, shorten_timeout, rank->comm) == 0, "no thread");
        CHECK_ERROR(shmccl_ddp_finish(toy.model), SHMCCL_ERR_TIMEOUT, "after 0.1 s");
        pthread_join(thread, NULL);
    }
    ranks_barrier();
    /* The model's communicator outlives the one whose timeout it follows. */
    shmccl_comm_destroy(rank->comm);
    rank->comm = NULL;
    toy_destroy(&toy);
}

CASE_ON(step, the_gradients_have_the_jobs_timeout_whenever_it_is_set, "2x4090")
{
    ranks_run((struct team){.size = 2, .on_gpu = ON_GPU}, waits_for_a_stuck_rank, NULL);
}

/* These weights give shares that are inexact, and one that is too small to be normal. */
static void weighs_in_another_mode(struct rank *rank)
{
    static const struct toy_parameter doubles[] = {{"only", 1, SHMCCL_FLOAT64}, {0}};
    static const double weights[][2] = {{1, 9}, {0x1p-1060, 1}};
    static const double gradients[2] = {1, 0};
    static const double means[] = {0.1, 0x1p-1060};
    struct toy toy = toy_wrap(rank, doubles, TOY_SMALL_BUCKETS);
    void *gradient = shmccl_ddp_gradient(toy.model, 0);
    for (size_t step = 0; step < LENGTH_OF(means); step++) {
        double mean;
        toy_copy(&toy, gradient, &gradients[rank->index], sizeof mean);
        odd_float_mode_enter();
        REFUSED(shmccl_ddp_set_weight(toy.model, NAN), "weight nan");
        REFUSED(shmccl_ddp_set_weight(toy.model, DBL_MAX), "must be finite");
        CHECK_OK(shmccl_ddp_set_weight(toy.model, weights[step][rank->index]));
        CHECK_OK(shmccl_ddp_mark_ready(toy.model, 0));
        CHECK_OK(shmccl_ddp_finish(toy.model));
        odd_float_mode_leave();
        toy_copy(&toy, &mean, gradient, sizeof mean);
        CHECK(mean == means[step], "the mean is %a, not %a", mean, means[step]);
    }
    toy_destroy(&toy);
}

CASE_ON(step, weights_do_not_depend_on_the_floating_point_mode, "2x4090")
{
    ranks_run((struct team){.size = 2, .on_gpu = ON_GPU}, weighs_in_another_mode, NULL);
}
