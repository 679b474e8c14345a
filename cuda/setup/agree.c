/* How the ranks learn that a step of attach has failed on one of them, without failing the communicator. */
#include "cuda/runtime/context.h"

shmccl_status fault_agree(struct team *team, shmccl_status mine, struct phrase *fault)
{
    struct phrase own;
    struct phrase all[GPU_RANKS];
    struct text text = text_over(own.text, sizeof own.text);
    if (mine != SHMCCL_OK)
        text_add(&text, "on rank %d %s", team->rank, shmccl_last_error());
    TRY(bootstrap_all_gather(team, ATTACH_ACTIVITY, &own, sizeof own, all));
    int first = 0;
    while (first < team->size - 1 && !all[first].text[0])
        first++;
    *fault = all[first];
    return SHMCCL_OK;
}
