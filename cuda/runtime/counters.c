/* Waits for peers outside a kernel: on the host if the call is gated, and else in a stream. */
#include "cuda/runtime/context.h"

/* A reducer has one counter for both its reads and its writes. */
static shared_word *counter_of(const struct gpu *gpu, struct lane lane, int rank, int counter)
{
    int size = gpu->team->size;
    return rank < size ? lane_counter(lane, rank, counter) : lane_counter(lane, rank - size, STREAM_REDUCED);
}

bool gate_is_open_for(const struct gpu *gpu, int self, struct awaited *awaited, int counter,
                      const struct wait_target *needs, int count)
{
    for (int index = 0; index < count; index++) {
        const shared_word *word = counter_of(gpu, gpu->staging.lane, needs[index].rank, counter);
        if (needs[index].rank == self || counter_reached(atomic_load(word), needs[index].target))
            continue;
        *awaited = (struct awaited){.counter = word,
                                    .target = needs[index].target,
                                    .failure = &gpu->team->control->failure,
                                    .is_crowded = gpu->team->is_crowded};
        return false;
    }
    return true;
}

bool gate_is_open(const struct gpu *gpu, struct task *task, int counter, const struct wait_target *needs,
                  int count)
{
    return gate_is_open_for(gpu, gpu->team->rank, &task->awaited, counter, needs, count);
}

void gate_nap(const struct gpu *gpu, struct task *task)
{
    task->awaited = (struct awaited){.counter = lane_counter(gpu->staging.lane, gpu->team->rank, STREAM_STOP),
                                     .target = STOP_HOLD,
                                     .failure = &gpu->team->control->failure,
                                     .is_crowded = gpu->team->is_crowded};
}

shmccl_status gate_hold_stream(const struct gpu *gpu, cudaStream_t stream, int counter,
                               const struct wait_target *needs, int count)
{
    struct stream_word words[GPU_RANKS];
    int word_count = 0;
    for (int index = 0; index < count && !gpu->is_call_gated; index++)
        if (needs[index].rank != gpu->team->rank)
            words[word_count++] = (struct stream_word){
                counter_of(gpu, gpu->self.lane, needs[index].rank, counter), needs[index].target};
    return stream_ops_wait(&gpu->stream_ops, stream, words, word_count);
}

shmccl_status gate_signal(const struct gpu *gpu, cudaStream_t stream, int counter, uint64_t value)
{
    return gate_store(gpu, stream, lane_counter(gpu->self.lane, gpu->team->rank, counter), value);
}

shmccl_status gate_store(const struct gpu *gpu, cudaStream_t stream, shared_word *word, uint64_t value)
{
    if (gpu->fabric.has_stream_waits)
        return stream_ops_write(&gpu->stream_ops, stream, (struct stream_word){word, value});
    return CUDA_CHECK(kernel_launch_store(word, value, stream));
}
