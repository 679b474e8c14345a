#include "cuda/runtime/counters.h"

/* A reducer takes part only in the copy engines' channels. */
static shared_word *counter_of(struct lane lane, int size, int rank, int counter)
{
    return rank < size ? lane_counter(lane, rank, counter)
                       : lane_counter(lane, rank - size, counter - STREAM_COPIED + STREAM_REDUCED);
}

static struct awaited await_word(const struct team *team, const shared_word *word, uint64_t target)
{
    return (struct awaited){word, target, .failure = &team->control->failure, .is_crowded = team->is_crowded};
}

bool counters_are_reached(const struct gpu_context *context, int self, int counter,
                          const struct wait_target *waits, int count, struct awaited *awaited)
{
    for (int index = 0; index < count; index++) {
        const shared_word *word =
            counter_of(context->staging.lane, context->team->size, waits[index].rank, counter);
        if (waits[index].rank != self && !counter_reached(atomic_load(word), waits[index].target)) {
            *awaited = await_word(context->team, word, waits[index].target);
            return false;
        }
    }
    return true;
}

struct awaited counters_await_nothing(const struct gpu_context *context)
{
    return await_word(context->team, lane_counter(context->staging.lane, context->team->rank, STREAM_STOP),
                      STOP_HOLD);
}

shmccl_status counters_signal_and_wait(const struct gpu_context *context, cudaStream_t stream, int counter,
                                       const uint64_t *signal, const struct wait_target *waits, int count)
{
    struct stream_word own = {lane_counter(context->self.lane, context->team->rank, counter),
                              signal ? *signal : 0};
    struct stream_word words[2 * GPU_RANKS];
    int word_count = 0;
    for (int index = 0; index < count; index++)
        if (waits[index].rank != context->team->rank)
            words[word_count++] = (struct stream_word){
                counter_of(context->self.lane, context->team->size, waits[index].rank, counter),
                waits[index].target};
    if (word_count == 0)
        return signal ? counter_store(context, stream, (shared_word *)own.counter, own.value) : SHMCCL_OK;
    return stream_ops_write_and_wait(&context->stream_ops, stream, signal ? &own : NULL, words, word_count);
}

shmccl_status counter_store(const struct gpu_context *context, cudaStream_t stream, shared_word *word,
                            uint64_t value)
{
    if (context->fabric.has_stream_waits)
        return stream_ops_write(&context->stream_ops, stream, (struct stream_word){word, value});
    return CUDA_CHECK(kernel_launch_store(word, value, stream));
}
