#include "ddp/model.h"

#include "base/numbers.h"
#include "base/types.h"
#include "ddp/memory.h"

#include <stdlib.h>
#include <string.h>

#define DEFAULT_BUCKET_BYTES (25 * MIB)
/* More than any machine has, and so far below SIZE_MAX that padding cannot overflow. */
#define MOST_BYTES (SIZE_MAX / 4)

shmccl_status shmccl_ddp_model_create(shmccl_ddp *ddp, shmccl_stream stream, shmccl_ddp_model **model)
{
    REFUSE_NULL(ddp);
    REFUSE_NULL(model);
    if (stream != SHMCCL_HOST && ddp->device < 0)
        return error_set(SHMCCL_ERR_ARGUMENT,
                         "%s: this rank trains on the CPU, so stream must be SHMCCL_HOST", __func__);
    shmccl_ddp_model *made = malloc(sizeof *made);
    if (!made)
        return error_system("%s", __func__);
    *made = (shmccl_ddp_model){
        .ddp = ddp, .stream = stream, .bucket_bytes = DEFAULT_BUCKET_BYTES, .wire_dtype = SHMCCL_FLOAT32};
    *model = made;
    return SHMCCL_OK;
}

void model_unwrap(shmccl_ddp_model *model)
{
    struct training *training = model->training;
    if (!training)
        return;
    averager_destroy(training->averager);
    job_remove_model_comm(&training->model_comm);
    shmccl_comm_destroy(training->comm);
    memory_free(training->side_stream, training->gradients);
    if (training->side_stream)
        side_stream_destroy(training->side_stream);
    buckets_free(&training->buckets);
    free(training->marked);
    free(training);
    model->training = NULL;
}

static void free_tensors(struct tensor_list *list)
{
    for (int i = 0; i < list->count; i++)
        free(list->items[i].name);
    free(list->items);
}

void shmccl_ddp_model_destroy(shmccl_ddp_model *model)
{
    if (!model)
        return;
    model_unwrap(model);
    free_tensors(&model->parameters);
    free_tensors(&model->buffers);
    free(model);
}

shmccl_status model_check(const shmccl_ddp_model *model, enum model_phase phase, const char *call)
{
    if (!model)
        return error_set(SHMCCL_ERR_ARGUMENT, "%s: model is NULL", call);
    if ((phase == MODEL_UNWRAPPED) != !model->training)
        return error_set(SHMCCL_ERR_ARGUMENT, "%s must come %s shmccl_ddp_wrap", call,
                         model->training ? "before" : "after");
    if (phase == MODEL_IDLE && model->training->in_pass)
        return error_set(SHMCCL_ERR_ARGUMENT,
                         "%s: a backward pass is under way; end it with shmccl_ddp_finish", call);
    return SHMCCL_OK;
}

static shmccl_status check_tensor(const struct tensor_list *list, const char *name,
                                  const struct tensor *tensor, const char *call)
{
    size_t element = shmccl_dtype_size(tensor->dtype);
    if (element == 0)
        return error_set(SHMCCL_ERR_ARGUMENT, "%s: \"%s\": there is no dtype %d", call, name,
                         (int)tensor->dtype);
    if (tensor->count > (MOST_BYTES - list->bytes) / element)
        return error_set(SHMCCL_ERR_ARGUMENT, "%s: \"%s\": count %zu is too large", call, name,
                         tensor->count);
    if (tensor->count > 0 && !tensor->values)
        return error_set(SHMCCL_ERR_ARGUMENT, "%s: \"%s\": values is NULL", call, name);
    if ((uintptr_t)tensor->values % element != 0)
        return error_set(SHMCCL_ERR_ARGUMENT, "%s: \"%s\": values is not aligned for %s", call, name,
                         shmccl_dtype_name(tensor->dtype));
    return SHMCCL_OK;
}

static shmccl_status append(struct tensor_list *list, const char *name, struct tensor tensor,
                            const char *call)
{
    TRY(check_tensor(list, name, &tensor, call));
    if ((size_t)list->count == list->capacity) {
        size_t capacity = larger(4, 2 * list->capacity);
        struct tensor *items = reallocarray(list->items, capacity, sizeof *items);
        if (!items)
            return error_system("%s", call);
        list->items = items;
        list->capacity = capacity;
    }
    tensor.name = strdup(name);
    if (!tensor.name)
        return error_system("%s", call);
    list->items[list->count++] = tensor;
    list->bytes += tensor_bytes(&tensor);
    return SHMCCL_OK;
}

shmccl_status shmccl_ddp_add_parameter(shmccl_ddp_model *model, const char *name, void *values, size_t count,
                                       shmccl_dtype dtype, int *parameter)
{
    TRY(model_check(model, MODEL_UNWRAPPED, __func__));
    REFUSE_NULL(name);
    if (shmccl_dtype_name(dtype) && !dtype_is_float(dtype))
        return error_set(SHMCCL_ERR_ARGUMENT, "%s: \"%s\": dtype %s has no gradient; add it as a buffer",
                         __func__, name, shmccl_dtype_name(dtype));
    TRY(append(&model->parameters, name, (struct tensor){.values = values, .count = count, .dtype = dtype},
               __func__));
    if (parameter)
        *parameter = model->parameters.count - 1;
    return SHMCCL_OK;
}

shmccl_status shmccl_ddp_add_buffer(shmccl_ddp_model *model, const char *name, void *values, size_t count,
                                    shmccl_dtype dtype)
{
    TRY(model_check(model, MODEL_UNWRAPPED, __func__));
    REFUSE_NULL(name);
    return append(&model->buffers, name, (struct tensor){.values = values, .count = count, .dtype = dtype},
                  __func__);
}

shmccl_status shmccl_ddp_set_bucket_bytes(shmccl_ddp_model *model, size_t bytes)
{
    TRY(model_check(model, MODEL_UNWRAPPED, __func__));
    model->bucket_bytes = bytes;
    return SHMCCL_OK;
}

shmccl_status shmccl_ddp_set_wire_dtype(shmccl_ddp_model *model, shmccl_dtype dtype)
{
    TRY(model_check(model, MODEL_UNWRAPPED, __func__));
    if (dtype != SHMCCL_FLOAT32 && dtype != SHMCCL_BFLOAT16)
        return error_set(SHMCCL_ERR_ARGUMENT, "%s: dtype must be SHMCCL_FLOAT32 or SHMCCL_BFLOAT16",
                         __func__);
    model->wire_dtype = dtype;
    return SHMCCL_OK;
}
