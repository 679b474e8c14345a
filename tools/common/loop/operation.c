#include "tools/common/loop/operation.h"

#include "base/numbers.h"

#define SHARD_ALIGNMENT 16

const struct collective_traits *operation_traits(const struct operation *operation)
{
    static const struct collective_traits sendrecv = {.name = "sendrecv"};
    return operation->collective == COLLECTIVE_SENDRECV ? &sendrecv
                                                        : &collective_traits[operation->collective];
}

bool operation_has_root(const struct operation *operation)
{
    return operation->collective != COLLECTIVE_SENDRECV && collective_has_root(operation->collective);
}

bool operation_can_be_in_place(const struct operation *operation)
{
    return operation->collective != COLLECTIVE_SENDRECV;
}

static bool has_shards(const struct operation *operation)
{
    return operation_traits(operation)->input.per_rank || operation_traits(operation)->output.per_rank;
}

void operation_resize(struct operation *operation, uint64_t bytes, int size)
{
    if (has_shards(operation))
        bytes = round_down(bytes / size, SHARD_ALIGNMENT);
    operation->count =
        operation->collective == COLLECTIVE_BARRIER ? 0 : bytes / shmccl_dtype_size(operation->dtype);
}

uint64_t operation_bytes(const struct operation *operation, int size)
{
    return operation->count * shmccl_dtype_size(operation->dtype) * (has_shards(operation) ? size : 1);
}

double operation_bus_factor(const struct operation *operation, int size)
{
    double others = (double)(size - 1) / size;
    if (operation->collective == COLLECTIVE_ALL_REDUCE)
        return 2 * others;
    return has_shards(operation) ? others : 1;
}
