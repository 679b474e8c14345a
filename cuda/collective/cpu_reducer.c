#include "cuda/collective/cpu_reducer.h"

#include "base/self.h"
#include "cuda/runtime/counters.h"
#include "host/collective/moves.h"

#include <string.h>

static shared_word *own_counter(const struct gpu_context *context, uint32_t channel)
{
    return lane_counter(context->staging.lane, context->team->rank, STREAM_REDUCED + (int)channel);
}

/* A rank whose GPU has faulted is destroyed with calls in the queue, and without any failure on record. */
static bool is_cancelled(const struct cpu_reducer *reducer)
{
    return team_has_failed(reducer->context->team) || atomic_load(&reducer->should_stop);
}

/* False if the call was cancelled instead. */
static bool await_move(const struct cpu_reducer *reducer, const struct walk *walk, const struct move *move)
{
    struct patience patience = {0};
    for (int index = 0; index < walk_wait_count(walk, move); index++) {
        struct wait_target wait = walk_wait(walk, move, index);
        struct awaited awaited;
        int counter = STREAM_COPIED + (int)walk->channel_index;
        while (!counters_are_reached(reducer->context, walk->schedule.rank, counter, &wait, 1, &awaited) &&
               !is_cancelled(reducer))
            wait_a_while(&awaited, &patience);
    }
    return !is_cancelled(reducer);
}

/* False if the call was cancelled. */
static bool run_round(const struct cpu_reducer *reducer, const struct reduce_table *table,
                      const struct reducer_call *call, struct walk *walk, uint64_t round)
{
    const struct gpu_context *context = reducer->context;
    struct lane lane = context->staging.lane;
    struct memory_map map =
        copy_memory_map(context, context->staging.host, context->staging.copy_frame_bytes, call->chunking);
    for (struct move move; walk_find(walk, &move) && move.round == round;) {
        struct locations locations;
        if (!await_move(reducer, walk, &move))
            return false;
        move_resolve(walk, &move, &map, &locations);
        /* This rank's GPU has begun the call, and cannot end it without this result. */
        move_execute(table, call->kind, lane, lane_latest_sequence(lane, context->team->rank), walk, &move,
                     &locations);
        word_store(own_counter(context, walk->channel_index), walk_pass(walk));
    }
    return true;
}

/* In the order in which the GPUs' work is enqueued. The first channel has the most rounds. */
static void run_call(const struct cpu_reducer *reducer, const struct reduce_table *table,
                     const struct reducer_call *call)
{
    const struct gpu_context *context = reducer->context;
    uint32_t count = call->chunking.channel_count;
    struct span shards[GPU_RANKS];
    struct walk walks[COPY_CHANNEL_COUNT] = {0};
    shards[context->team->rank] = call->shard;
    for (uint32_t index = 0; index < count; index++)
        walks[index] = walk_begin(schedule_find(&context->serial_schedules, call->kind)[1], shards, shards,
                                  call->chunking, index, call->channels[index]);
    for (uint64_t part = 0; part < walks->rounds * count; part++)
        if (!run_round(reducer, table, call, &walks[part % count], part / count))
            return;
    for (uint32_t index = 0; index < count; index++)
        word_store(own_counter(context, index), walk_end(&walks[index]).base);
}

static void *run(void *argument)
{
    struct cpu_reducer *reducer = argument;
    const struct reduce_table *table = reduce_table_find(reducer->context->team->settings.simd);
    for (uint64_t next = 0;; atomic_store(&reducer->completed, ++next)) {
        struct patience patience = {0};
        struct awaited submission = {&reducer->submitted,   next + 1,           &reducer->submission_bell,
                                     &reducer->should_stop, .is_crowded = true, .is_private = true};
        while (atomic_load(&reducer->submitted) == next) {
            if (atomic_load(&reducer->should_stop))
                return NULL;
            wait_a_while(&submission, &patience);
        }
        run_call(reducer, table, &reducer->queue[next % REDUCER_QUEUE_LENGTH]);
    }
}

bool cpu_reducer_has_room(struct cpu_reducer *reducer, struct awaited *awaited)
{
    *awaited = (struct awaited){.counter = &reducer->completed,
                                .target = atomic_load(&reducer->submitted) + 1 - REDUCER_QUEUE_LENGTH,
                                .failure = &reducer->context->team->control->failure,
                                .is_crowded = true};
    return counter_reached(atomic_load(&reducer->completed), awaited->target);
}

shmccl_status cpu_reducer_submit(struct cpu_reducer *reducer, const struct call *call,
                                 struct chunking chunking, const struct channel *channels)
{
    const struct gpu_context *context = reducer->context;
    uint64_t submitted = atomic_load(&reducer->submitted);
    if (!schedule_find(&context->serial_schedules, call->signature.kind)->has_reducers) {
        /* A counter far behind would pass for one far ahead. A thread that is busy will advance it itself. */
        for (int index = 0; index < COPY_CHANNEL_COUNT && atomic_load(&reducer->completed) == submitted;
             index++)
            atomic_store(own_counter(context, index), channels[index].base);
        return SHMCCL_OK;
    }
    if (!reducer->is_running)
        TRY(self_start_thread("shmccl-reduce", run, reducer, &reducer->thread));
    reducer->is_running = true;
    struct reducer_call *queued = &reducer->queue[submitted % REDUCER_QUEUE_LENGTH];
    *queued =
        (struct reducer_call){call->signature.kind, chunking, .shard = call->inputs[context->team->rank]};
    memcpy(queued->channels, channels, sizeof queued->channels);
    atomic_store(&reducer->submitted, submitted + 1);
    bell_notify(&reducer->submission_bell);
    return SHMCCL_OK;
}

void cpu_reducer_stop(struct cpu_reducer *reducer)
{
    if (!reducer->is_running)
        return;
    atomic_store(&reducer->should_stop, 1);
    bell_ring(&reducer->submission_bell);
    pthread_join(reducer->thread, NULL);
    reducer->is_running = false;
}
