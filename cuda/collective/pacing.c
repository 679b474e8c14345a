#include "cuda/collective/pacing.h"

void pacer_begin(struct pacer *pacer, const struct gpu_context *context, cudaStream_t stream,
                 enum wait_mode mode, int counter, uint64_t base)
{
    *pacer = (struct pacer){context, stream, mode, counter, .base = base};
    for (size_t rank = 0; rank < LENGTH_OF(pacer->awaited); rank++)
        pacer->awaited[rank] = pacer->wanted[rank] = base - 1;
}

void pacer_want(struct pacer *pacer, struct wait_target wait)
{
    if (wait.rank != pacer->context->team->rank && !counter_reached(pacer->wanted[wait.rank], wait.target))
        pacer->wanted[wait.rank] = wait.target;
}

static int list_new_waits(const struct pacer *pacer, struct wait_target *waits)
{
    int count = 0;
    for (int rank = 0; rank < 2 * pacer->context->team->size; rank++)
        if (pacer->wanted[rank] != pacer->awaited[rank])
            waits[count++] = (struct wait_target){rank, pacer->wanted[rank]};
    return count;
}

bool pacer_is_ready(struct pacer *pacer, struct awaited *awaited)
{
    struct wait_target waits[2 * GPU_RANKS];
    return pacer->mode != WAIT_ON_HOST ||
           counters_are_reached(pacer->context, pacer->context->team->rank, pacer->counter, waits,
                                list_new_waits(pacer, waits), awaited);
}

void pacer_signal(struct pacer *pacer, uint64_t value)
{
    pacer->has_signal = true;
    pacer->signal = value;
}

static shmccl_status launch_pace(const struct pacer *pacer, const struct wait_target *waits, int count)
{
    struct kernel_pace pace = {pacer->context->self, pacer->has_signal ? pacer->signal : 0,
                               .advances = pacer->has_signal && pacer->signal == CALL_POSITIONS};
    for (int index = 0; index < count; index++)
        pace.targets[waits[index].rank] = waits[index].target;
    return CUDA_CHECK(kernel_launch_pace(&pace, pacer->stream));
}

shmccl_status pacer_flush(struct pacer *pacer)
{
    struct wait_target waits[2 * GPU_RANKS];
    int count = pacer->mode == WAIT_ON_HOST ? 0 : list_new_waits(pacer, waits);
    if (pacer->mode == WAIT_IN_KERNEL && (pacer->has_signal || count > 0))
        TRY(launch_pace(pacer, waits, count));
    else if (pacer->mode != WAIT_IN_KERNEL)
        TRY(counters_signal_and_wait(pacer->context, pacer->stream, pacer->counter,
                                     pacer->has_signal ? &pacer->signal : NULL, waits, count));
    pacer->has_signal = false;
    for (int index = 0; index < count; index++)
        pacer->awaited[waits[index].rank] = waits[index].target;
    return SHMCCL_OK;
}

shmccl_status pacer_barrier(struct pacer *pacer, uint64_t value)
{
    pacer_signal(pacer, value);
    for (int rank = 0; rank < pacer->context->team->size; rank++)
        pacer_want(pacer, (struct wait_target){rank, value});
    return pacer_flush(pacer);
}

uint64_t pacer_ranks_met(const struct pacer *pacer)
{
    int size = pacer->context->team->size;
    uint64_t met = 0;
    for (int rank = 0; rank < 2 * size; rank++)
        if (counter_reached(pacer->awaited[rank], pacer->base + 1))
            met |= rank < size ? rank_bit(rank) : all_ranks(size);
    return met;
}
