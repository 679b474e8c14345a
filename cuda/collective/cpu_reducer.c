#include "base/self.h"
#include "cuda/runtime/context.h"

static shared_word *own_counter(const struct gpu *gpu)
{
    return lane_counter(gpu->staging.lane, gpu->team->rank, STREAM_REDUCED);
}

/* A rank whose GPU has faulted is destroyed with calls in the queue, and without any failure on record. */
static bool is_called_off(const struct gpu *gpu)
{
    return team_has_failed(gpu->team) || atomic_load(&gpu->reducer.should_stop);
}

/* False if it was called off instead. */
static bool await_needs(const struct gpu *gpu, const struct walk *walk, const struct move *move)
{
    struct patience patience = {0};
    for (int index = 0; index < walk_need_count(walk, move); index++) {
        struct wait_target need = walk_need(walk, move, index);
        struct awaited awaited;
        int counter = index < move->step->source_count ? STREAM_POSTED : STREAM_CONSUMED;
        while (!gate_is_open_for(gpu, walk->schedule.rank, &awaited, counter, &need, 1) &&
               !is_called_off(gpu))
            wait_a_while(&awaited, &patience);
    }
    return !is_called_off(gpu);
}

static void reduce_move(const struct gpu *gpu, union call_kind kind, const struct walk *walk,
                        const struct move *move)
{
    const struct team *team = gpu->team;
    struct lane lane = gpu->staging.lane;
    const void *sources[GPU_RANKS];
    union factor factors[GPU_RANKS];
    /* This rank's GPU has begun the call, and cannot end it without this result. */
    uint64_t sequence = lane_latest_sequence(lane, team->rank);
    for (int rank = 0; rank < team->size; rank++) {
        sources[rank] =
            gpu->staging.pinned.host + copy_slot_offset(gpu, walk, move, rank, move->step->read_slot);
        factors[rank].bits =
            kind.is.op == OP_SCALED_SUM ? atomic_load(&lane_header(lane, rank, sequence)->factor) : 0;
    }
    struct reduction reduction = {
        .sources = sources,
        .source_count = team->size,
        .output = gpu->staging.pinned.host +
                  copy_slot_offset(gpu, walk, move, walk->schedule.rank, move->step->write_slot),
        .count = move->bytes / shmccl_dtype_size(kind.is.dtype),
        .divisor = team->size,
        .factors = factors,
    };
    reduce_run(gpu->reducer.reduce_table, kind.is.dtype, kind.is.op, &reduction);
}

static void run_call(const struct gpu *gpu, const struct reducer_call *call)
{
    struct span pieces[GPU_RANKS];
    pieces[gpu->team->rank] = call->piece;
    struct walk walk = walk_begin(gpu->schedules.reducer, pieces, pieces, call->chunking, 0, call->channel);
    for (struct move move; walk_find(&walk, &move);) {
        if (!await_needs(gpu, &walk, &move))
            return;
        reduce_move(gpu, call->kind, &walk, &move);
        atomic_store_explicit(own_counter(gpu), walk_pass(&walk), memory_order_release);
    }
    atomic_store_explicit(own_counter(gpu), walk_end(&walk).base, memory_order_release);
}

static void *run(void *argument)
{
    struct gpu *gpu = argument;
    struct reducer *reducer = &gpu->reducer;
    reducer->reduce_table = reduce_table_find(gpu->team->settings.simd);
    for (uint64_t next = 0;; atomic_store(&reducer->completed, ++next)) {
        struct patience patience = {0};
        struct awaited submission = {.counter = &reducer->submitted,
                                     .target = next + 1,
                                     .bell = &reducer->submission_bell,
                                     .failure = &reducer->should_stop,
                                     .is_crowded = true};
        while (atomic_load(&reducer->submitted) == next) {
            if (atomic_load(&reducer->should_stop))
                return NULL;
            wait_a_while(&submission, &patience);
        }
        run_call(gpu, &reducer->queue[next % REDUCER_QUEUE_LENGTH]);
    }
}

bool reducer_has_room(struct gpu *gpu, struct task *task)
{
    struct reducer *reducer = &gpu->reducer;
    task->awaited = (struct awaited){.counter = &reducer->completed,
                                     .target = atomic_load(&reducer->submitted) + 1 - REDUCER_QUEUE_LENGTH,
                                     .failure = &gpu->team->control->failure,
                                     .is_crowded = true};
    return counter_reached(atomic_load(&reducer->completed), task->awaited.target);
}

shmccl_status reducer_follow(struct gpu *gpu, const struct call *call, struct chunking chunking)
{
    struct reducer *reducer = &gpu->reducer;
    uint64_t submitted = atomic_load(&reducer->submitted);
    if (call->signature.kind.is.algorithm != ALGORITHM_CPU) {
        /* Left far behind, the counter would pass for one far ahead. A busy thread will bring it near itself.
         */
        if (atomic_load(&reducer->completed) == submitted)
            atomic_store(own_counter(gpu), gpu->copier.channel.base);
        return SHMCCL_OK;
    }
    if (!reducer->is_running)
        TRY(self_start_thread("shmccl-reduce", run, gpu, &reducer->thread));
    reducer->is_running = true;
    reducer->queue[submitted % REDUCER_QUEUE_LENGTH] = (struct reducer_call){
        call->signature.kind, chunking, gpu->copier.channel, call->inputs[gpu->team->rank]};
    atomic_store(&reducer->submitted, submitted + 1);
    bell_notify(&reducer->submission_bell);
    return SHMCCL_OK;
}

void reducer_stop(struct gpu *gpu)
{
    struct reducer *reducer = &gpu->reducer;
    if (!reducer->is_running)
        return;
    atomic_store(&reducer->should_stop, 1);
    bell_ring(&reducer->submission_bell);
    pthread_join(reducer->thread, NULL);
    reducer->is_running = false;
}
