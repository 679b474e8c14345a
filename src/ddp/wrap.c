/* Turns a description into a model that can train, on all ranks or on none. */
#include "comm/inner.h"
#include "ddp/memory.h"
#include "ddp/model.h"

#include <stdlib.h>

/* The part that needs no other rank. */
static shmccl_status allocate(shmccl_ddp_model *model)
{
    size_t count = model->parameters.count;
    struct training *training = model->training = calloc(1, sizeof *training);
    if (!training)
        return error_system("no room for the state of training");
    training->marked = calloc(3 * count, sizeof *training->marked);
    if (!training->marked)
        return error_system("no room for the state of %zu parameters", count);
    training->used = training->marked + count;
    training->was_used = training->used + count;

    TRY(buckets_lay_out(&model->parameters, model->bucket_bytes, &training->buckets));
    training->unsent = training->buckets.first;
    if (model->stream != SHMCCL_HOST)
        TRY(side_stream_create(model->ddp->device, model->stream, &training->side_stream));
    TRY(memory_allocate(training->side_stream, training->buckets.bytes, &training->gradients));
    return shmccl_ddp_zero_gradients(model);
}

static shmccl_status name_rank(const shmccl_ddp *ddp, shmccl_status status)
{
    if (status != SHMCCL_OK)
        error_record("rank %d cannot wrap its model: %s", shmccl_ddp_rank(ddp), shmccl_last_error());
    return status;
}

static shmccl_status set_up(shmccl_ddp_model *model)
{
    shmccl_ddp *ddp = model->ddp;
    TRY(job_agree(ddp->comm, name_rank(ddp, allocate(model))));
    if (shmccl_ddp_size(ddp) == 1)
        return SHMCCL_OK;

    struct training *training = model->training;
    TRY(shmccl_comm_split(ddp->comm, 0, 0, NULL, &training->comm));
    comm_use_full_staging(training->comm);
    if (model->wire_dtype == SHMCCL_BFLOAT16)
        comm_narrow_float32(training->comm);
    comm_follow_timeout(training->comm, ddp->comm);
    TRY(job_add_model_comm(ddp, &training->model_comm, training->comm));
    if (training->side_stream)
        TRY(shmccl_comm_attach_device(training->comm, ddp->device));
    shmccl_status status =
        averager_create(training->comm, training->side_stream, training->buckets.count, &training->averager);
    TRY(job_agree(ddp->comm, name_rank(ddp, status)));
    return shmccl_ddp_broadcast_parameters(model);
}

shmccl_status shmccl_ddp_wrap(shmccl_ddp_model *model)
{
    REFUSE_NULL(model);
    if (model->training)
        return error_set(SHMCCL_ERR_ARGUMENT, "%s: the model is wrapped already", __func__);
    TRY(group_refuse(__func__));
    TRY(model_compare(model));
    if (model->parameters.count == 0)
        return error_set(SHMCCL_ERR_ARGUMENT, "%s: the model has no parameters", __func__);
    shmccl_status status = set_up(model);
    if (status != SHMCCL_OK)
        model_unwrap(model);
    return status;
}

static shmccl_status broadcast_list(const struct training *training, const struct tensor_list *list,
                                    const char *call)
{
    if (training->side_stream)
        TRY(group_refuse(call));
    if (!training->comm)
        return SHMCCL_OK;
    shmccl_stream stream = SHMCCL_HOST;
    if (training->side_stream) {
        TRY(side_stream_follow_caller(training->side_stream));
        stream = side_stream_handle(training->side_stream);
    }
    for (int i = 0; i < list->count; i++) {
        const struct tensor *tensor = &list->items[i];
        shmccl_status status = shmccl_broadcast(tensor->values, tensor->values, tensor->count, tensor->dtype,
                                                PRIMARY, training->comm, stream);
        if (status != SHMCCL_OK)
            return error_set(status, "broadcasting \"%s\": %s", tensor->name, shmccl_last_error());
    }
    return training->side_stream ? shmccl_comm_synchronize(training->comm, stream) : SHMCCL_OK;
}

shmccl_status shmccl_ddp_broadcast_parameters(shmccl_ddp_model *model)
{
    TRY(model_check(model, MODEL_IDLE, __func__));
    return broadcast_list(model->training, &model->parameters, __func__);
}

shmccl_status shmccl_ddp_broadcast_buffers(shmccl_ddp_model *model)
{
    TRY(model_check(model, MODEL_IDLE, __func__));
    return broadcast_list(model->training, &model->buffers, __func__);
}
