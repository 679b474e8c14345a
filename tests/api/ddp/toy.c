#include "api/ddp/toy.h"

#include "support/reference.h"

#include <stdlib.h>
#include <string.h>

const struct toy_parameter toy_layers[] = {
    {"first", 301, SHMCCL_FLOAT32}, {"middle", 50, SHMCCL_FLOAT32}, {"last", 33, SHMCCL_FLOAT32}, {0}};

static size_t bytes_of(const struct toy_parameter *parameter)
{
    return parameter->count * shmccl_dtype_size(parameter->dtype);
}

void toy_copy(struct toy *toy, void *to, const void *from, size_t bytes)
{
    if (toy->rank->device)
        device_copy(toy->rank->device, to, from, bytes);
    else
        memcpy(to, from, bytes);
}

static double pattern(int parameter, size_t index)
{
    return (double)((index + parameter) % 7 + 1);
}

void toy_write(struct toy *toy, int parameter, void *memory, double multiple)
{
    const struct toy_parameter *shape = &toy->parameters[parameter];
    char *staged = toy->values[parameter].contents;
    for (size_t i = 0; i < shape->count; i++)
        element_set(shape->dtype, staged, i,
                    element_from_number(shape->dtype, multiple * pattern(parameter, i)));
    toy_copy(toy, memory, staged, bytes_of(shape));
}

bool toy_holds(struct toy *toy, int parameter, const void *memory, double multiple)
{
    const struct toy_parameter *shape = &toy->parameters[parameter];
    char *staged = toy->values[parameter].contents;
    toy_copy(toy, staged, memory, bytes_of(shape));
    for (size_t i = 0; i < shape->count; i++) {
        if (element_to_number(shape->dtype, element_get(shape->dtype, staged, i)) !=
            multiple * pattern(parameter, i))
            return false;
    }
    return true;
}

struct toy toy_describe(struct rank *rank, const struct toy_parameter *parameters)
{
    struct toy toy = {.rank = rank, .parameters = parameters};
    CHECK_OK(shmccl_ddp_init_comm(rank->comm, rank->device ? rank->device->ordinal : -1, &toy.ddp));
    CHECK_OK(shmccl_ddp_model_create(toy.ddp, rank->stream, &toy.model));
    for (; parameters[toy.count].name; toy.count++) {
        const struct toy_parameter *shape = &parameters[toy.count];
        struct buffer *values = &toy.values[toy.count];
        *values = buffer_make(rank, MEMORY_DEVICE, bytes_of(shape), shmccl_dtype_size(shape->dtype));
        buffer_upload(values);
        toy_write(&toy, toy.count, values->start, rank->index + 1);
        int index = -1;
        CHECK_OK(shmccl_ddp_add_parameter(toy.model, shape->name, values->start, shape->count, shape->dtype,
                                          &index));
        CHECK(index == toy.count, "parameter %d got the number %d", toy.count, index);
    }
    return toy;
}

struct toy toy_wrap(struct rank *rank, const struct toy_parameter *parameters, size_t bucket_bytes)
{
    struct toy toy = toy_describe(rank, parameters);
    CHECK_OK(shmccl_ddp_set_bucket_bytes(toy.model, bucket_bytes));
    CHECK_OK(shmccl_ddp_wrap(toy.model));
    return toy;
}

void toy_destroy(struct toy *toy)
{
    shmccl_ddp_model_destroy(toy->model);
    shmccl_ddp_close(toy->ddp);
    for (int i = 0; i < toy->count; i++) {
        buffer_download(&toy->values[i]);
        buffer_free(&toy->values[i]);
    }
}

void toy_backward(struct toy *toy, int parameter, double multiple)
{
    toy_write(toy, parameter, shmccl_ddp_gradient(toy->model, parameter), multiple);
    CHECK_OK(shmccl_ddp_mark_ready(toy->model, parameter));
}

void toy_pass(struct toy *toy, double multiple)
{
    for (int i = toy->count - 1; i >= 0; i--)
        toy_backward(toy, i, multiple);
    CHECK_OK(shmccl_ddp_finish(toy->model));
}

void toy_run_teams(rank_function *body)
{
    for (int size = 1; size <= 3; size++)
        ranks_run((struct team){.size = size, .on_gpu = ON_GPU}, body, NULL);
    ranks_run((struct team){.size = 2, .on_gpu = ON_GPU, .as_threads = true}, body, NULL);
}
