/*
 * Backward passes. A bucket is sent once it is full and all before it have been sent, so every rank sends the
 * same buckets in the same order, whatever order its gradients come in and whichever never come.
 */
#include "base/default_state.h"
#include "ddp/memory.h"
#include "ddp/model.h"

#include <math.h>
#include <string.h>

static shmccl_status check_parameter(const shmccl_ddp_model *model, int parameter, const char *call)
{
    TRY(model_check(model, MODEL_WRAPPED, call));
    if (parameter < 0 || parameter >= model->parameters.count)
        return error_set(SHMCCL_ERR_ARGUMENT, "%s: there is no parameter %d; the model has %d", call,
                         parameter, model->parameters.count);
    return SHMCCL_OK;
}

static char *start_of(const struct training *training, const struct bucket *bucket)
{
    return (char *)training->gradients + bucket->offset;
}

void *shmccl_ddp_gradient(const shmccl_ddp_model *model, int parameter)
{
    if (check_parameter(model, parameter, __func__) != SHMCCL_OK)
        return NULL;
    const struct gradient_location *location = &model->training->buckets.locations[parameter];
    return start_of(model->training, location->bucket) + location->offset;
}

static shmccl_status send_next(struct training *training)
{
    const struct bucket *bucket = training->unsent;
    struct average average = {
        .data = start_of(training, bucket),
        .count = bucket->bytes / shmccl_dtype_size(bucket->dtype),
        .dtype = bucket->dtype,
        .weighted = training->weighted,
        .share = training->share,
    };
    /* A factor of 0 would not remove an infinity or a NaN. */
    if (average.weighted && !training->has_share)
        TRY(memory_zero(training->side_stream, average.data, bucket->bytes));
    training->unsent = bucket->next;
    return training->averager ? averager_start(training->averager, &average) : SHMCCL_OK;
}

/* After a failure on this rank alone the step cannot be completed, so no rank may wait for it or trust it. */
static shmccl_status share_failure(struct training *training, shmccl_status status)
{
    if (status != SHMCCL_OK && training->comm)
        shmccl_comm_abort(training->comm);
    return status;
}

shmccl_status shmccl_ddp_mark_ready(shmccl_ddp_model *model, int parameter)
{
    TRY(check_parameter(model, parameter, __func__));
    struct training *training = model->training;
    if (training->marked[parameter])
        return error_set(SHMCCL_ERR_ARGUMENT,
                         "%s: the gradient of \"%s\" was marked twice in one backward pass; mark a shared "
                         "parameter after its last use, and end each pass with shmccl_ddp_finish",
                         __func__, model->parameters.items[parameter].name);
    /* On the host the worker makes the calls, and its thread is in no group. */
    if (training->side_stream && !training->no_sync)
        TRY(group_refuse(__func__));
    training->in_pass = true;
    training->marked[parameter] = true;
    training->used[parameter] = true;
    if (training->no_sync)
        return SHMCCL_OK;

    training->buckets.locations[parameter].bucket->ready++;
    while (training->unsent && training->unsent->ready == training->unsent->members)
        TRY(share_failure(training, send_next(training)));
    return SHMCCL_OK;
}

/* The bucket of an unused parameter was never full, so it has not been sent yet. */
static shmccl_status send_rest(shmccl_ddp_model *model)
{
    struct training *training = model->training;
    for (int i = 0; i < model->parameters.count; i++) {
        if (!training->used[i])
            TRY(memory_zero(training->side_stream, shmccl_ddp_gradient(model, i),
                            tensor_bytes(&model->parameters.items[i])));
    }
    while (training->unsent)
        TRY(send_next(training));
    return SHMCCL_OK;
}

static shmccl_status average_step(shmccl_ddp_model *model)
{
    struct training *training = model->training;
    shmccl_status sent = share_failure(training, send_rest(model));
    if (training->averager) {
        shmccl_status arrived = averager_wait(training->averager);
        TRY(sent != SHMCCL_OK ? sent : arrived);
        return shmccl_all_reduce(training->used, training->was_used, model->parameters.count, SHMCCL_BOOL,
                                 SHMCCL_BOR, training->comm, SHMCCL_HOST);
    }
    memcpy(training->was_used, training->used, model->parameters.count * sizeof *training->used);
    return sent;
}

static void reset_step(struct training *training, int parameter_count)
{
    memset(training->used, 0, parameter_count * sizeof *training->used);
    training->weighted = false;
    training->unsent = training->buckets.first;
    for (struct bucket *bucket = training->buckets.first; bucket; bucket = bucket->next)
        bucket->ready = 0;
}

shmccl_status shmccl_ddp_finish(shmccl_ddp_model *model)
{
    TRY(model_check(model, MODEL_WRAPPED, __func__));
    struct training *training = model->training;
    if (!training->no_sync)
        TRY(group_refuse(__func__));
    training->in_pass = false;
    memset(training->marked, 0, model->parameters.count * sizeof *training->marked);
    if (training->no_sync)
        return SHMCCL_OK;
    shmccl_status status = average_step(model);
    reset_step(training, model->parameters.count);
    return status;
}

bool shmccl_ddp_was_used(const shmccl_ddp_model *model, int parameter)
{
    return check_parameter(model, parameter, __func__) == SHMCCL_OK && model->training->was_used[parameter];
}

shmccl_status shmccl_ddp_zero_gradients(shmccl_ddp_model *model)
{
    TRY(model_check(model, MODEL_IDLE, __func__));
    struct training *training = model->training;
    return memory_zero(training->side_stream, training->gradients, training->buckets.bytes);
}

shmccl_status shmccl_ddp_no_sync(shmccl_ddp_model *model, bool on)
{
    TRY(model_check(model, MODEL_IDLE, __func__));
    model->training->no_sync = on;
    return SHMCCL_OK;
}

struct weighing {
    shmccl_ddp_model *model;
    double weights[SHMCCL_MAX_RANKS];
    shmccl_status status;
};

/* Every rank checks every weight, so that all refuse a bad one together. */
static void weigh(void *argument)
{
    struct weighing *weighing = argument;
    const shmccl_ddp *ddp = weighing->model->ddp;
    double total = 0;
    for (int rank = 0; rank < shmccl_ddp_size(ddp); rank++) {
        total += weighing->weights[rank];
        if (weighing->weights[rank] < 0 || !isfinite(total)) {
            weighing->status = error_set(SHMCCL_ERR_ARGUMENT,
                                         "shmccl_ddp_set_weight: rank %d gave the weight %g; none may be "
                                         "negative, and their sum must be finite",
                                         rank, weighing->weights[rank]);
            return;
        }
    }
    struct training *training = weighing->model->training;
    double weight = weighing->weights[shmccl_ddp_rank(ddp)];
    training->weighted = true;
    training->share = weight > 0 ? weight / total : 0;
    training->has_share = training->share > 0;
}

shmccl_status shmccl_ddp_set_weight(shmccl_ddp_model *model, double weight)
{
    TRY(model_check(model, MODEL_IDLE, __func__));
    TRY(group_refuse(__func__));
    struct weighing weighing = {model, {weight}, SHMCCL_OK};
    shmccl_comm *comm = model->training->comm;
    if (comm)
        TRY(shmccl_all_gather(&weight, weighing.weights, 1, SHMCCL_FLOAT64, comm, SHMCCL_HOST));
    default_state_run(weigh, &weighing);
    return weighing.status;
}
