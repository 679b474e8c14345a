/* The collective steps that all parts of attach use. */
#pragma once

#include "bootstrap/setup.h"
#include "cuda/runtime/context.h"

#define ATTACH_ACTIVITY "comm_attach_device"

static inline shmccl_status attach_barrier(struct team *team)
{
    return bootstrap_all_gather(team, ATTACH_ACTIVITY, NULL, 0, NULL);
}

static inline bool has_fault(const struct phrase *fault)
{
    return fault->text[0] != '\0';
}

/* Gives all ranks the first error of a step in `fault`, without failing the communicator. */
static inline shmccl_status agree_on_fault(struct team *team, shmccl_status mine, struct phrase *fault)
{
    struct phrase own = {""};
    struct phrase all[GPU_RANKS];
    if (mine != SHMCCL_OK)
        own = phrase_format("on rank %d %s", team->rank, shmccl_last_error());
    TRY(bootstrap_all_gather(team, ATTACH_ACTIVITY, &own, sizeof own, all));
    int first = 0;
    while (first < team->size - 1 && !has_fault(&all[first]))
        first++;
    *fault = all[first];
    return SHMCCL_OK;
}
