#include "cuda/collective/copy_engines.h"

#include "cuda/runtime/deferred_free.h"

/* A captured call's progress starts here, and its first barrier signals it. */
#define PACED_START 1

static bool is_captured(const struct call *call)
{
    return call->signature.kind.is_captured;
}

/* ---- One channel ---- */

/* `after` gets the walk as it will be behind the channel's next batch. */
static bool find_batch(struct copy_channel *channel, struct copy_batch *batch, struct walk *after)
{
    *after = channel->walk;
    batch->move_count = 0;
    for (struct move move;
         walk_find(after, &move) && (batch->move_count == 0 || moves_share_batch(batch->moves, &move));
         batch->progress = walk_pass(after))
        batch->moves[batch->move_count++] = move;
    return batch->move_count > 0;
}

static void want_waits(struct copy_channel *channel, const struct copy_batch *batch)
{
    for (const struct move *move = batch->moves; move < batch->moves + batch->move_count; move++)
        for (int index = 0; index < walk_wait_count(&channel->walk, move); index++)
            pacer_want(&channel->pacer, walk_wait(&channel->walk, move, index));
}

/* A signal that only frees slots matters if a later round writes them again. */
static shmccl_status end_round(struct copy_channel *channel, const struct call *call, uint64_t round)
{
    bool is_reused =
        !kind_has_common_length(call->signature.kind) || round + SERIAL_FRAME_COUNT < channel->walk.rounds;
    channel->pacer.has_signal &= channel->has_posted || is_reused;
    channel->has_posted = false;
    return pacer_flush(&channel->pacer);
}

static shmccl_status end_channel(struct copy_transport *copy, struct copy_channel *channel,
                                 const struct call *call)
{
    channel->has_ended = true;
    if (is_captured(call))
        return pacer_barrier(&channel->pacer, CALL_POSITIONS);
    struct channel next = copy->channels[channel->walk.channel_index] = walk_end(&channel->walk);
    copy->ends[channel->walk.channel_index] = next.base;
    pacer_signal(&channel->pacer, next.base);
    return pacer_flush(&channel->pacer);
}

/* Enqueues the batches of one round up to one phase, as far as they are ready. */
static shmccl_status advance_channel(struct copy_transport *copy, struct copy_channel *channel,
                                     struct task *task, uint64_t round, int phase, bool *has_moved)
{
    const struct call *call = task->work;
    struct copy_batch batch = {.call = call, .walk = &channel->walk, .stream = channel->pacer.stream};
    struct walk after;
    for (uint64_t last_round = UINT64_MAX; find_batch(channel, &batch, &after); *has_moved = true) {
        if (last_round < batch.moves->round)
            TRY(end_round(channel, call, last_round));
        if (batch.moves->round > round || (batch.moves->round == round && batch.moves->step->phase > phase))
            return SHMCCL_OK;
        want_waits(channel, &batch);
        bool is_ready = pacer_is_ready(&channel->pacer, &task->awaited);
        TRY(pacer_flush(&channel->pacer));
        if (!is_ready)
            return SHMCCL_OK;
        TRY(copy_batch_enqueue(&copy->memory, &batch));
        channel->has_posted = batch.writes_slots;
        if (batch.reads_slots || batch.writes_slots)
            pacer_signal(&channel->pacer, batch.progress);
        channel->walk = after;
        last_round = batch.moves->round;
    }
    *has_moved = true;
    return end_channel(copy, channel, call);
}

/* ---- The phases ---- */

/*
 * A turn enqueues one phase of one channel's round, on every rank alike. The launch queue is finite, and the
 * ranks that drain it may need this thread. A gated call has no waits on the GPU, so each channel goes as far
 * as it can.
 */
static shmccl_status advance(void *self, struct task *task, enum task_state *state)
{
    struct copy_transport *copy = self;
    bool is_gated = copy->kernel->wait_mode == WAIT_ON_HOST;
    uint64_t phases = copy->running->walk.schedule.last_phase + 1;
    uint64_t part = copy->turn / phases;
    int phase = (int)(copy->turn++ % phases);
    bool has_moved = !is_gated;
    bool has_ended = true;
    uint64_t met = rank_bit(copy->context->team->rank);
    for (uint32_t index = 0; index < copy->channel_count; index++) {
        struct copy_channel *channel = &copy->running[index];
        if (!channel->has_ended && (is_gated || index == part % copy->channel_count))
            TRY(advance_channel(copy, channel, task, is_gated ? UINT64_MAX : part / copy->channel_count,
                                phase, &has_moved));
        has_ended &= channel->has_ended;
        met |= pacer_ranks_met(&channel->pacer);
    }
    copy->kernel->has_met_all = met == all_ranks(copy->context->team->size);
    *state = has_ended ? TASK_ENDED : has_moved ? TASK_MOVED : TASK_BLOCKED;
    return SHMCCL_OK;
}

/* Memory that a graph allocates is unknown to CUDA until the graph runs. */
static shmccl_status check_if_on_host(struct copy_transport *copy, const struct call *call,
                                      const char *buffer, const struct span *shards)
{
    struct cudaPointerAttributes attributes = {.type = cudaMemoryTypeDevice};
    bool is_used = false;
    for (int shard = 0; shard < copy->context->team->size; shard++)
        is_used |= buffer && shards[shard].bytes > 0;
    if (is_used && !is_captured(call))
        CUDA_TRY(cudaPointerGetAttributes(&attributes, buffer));
    copy->memory.has_host_buffer |=
        attributes.type == cudaMemoryTypeHost || attributes.type == cudaMemoryTypeUnregistered;
    return SHMCCL_OK;
}

static struct memory_map map_memory(const struct gpu_context *context, const struct call *call, char *region,
                                    size_t frame_bytes, struct chunking chunking)
{
    struct memory_map map = copy_memory_map(context, region, frame_bytes, chunking);
    map.input = call->input;
    map.output = call->output;
    return map;
}

static shmccl_status fork_channels(struct copy_transport *copy, const struct call *call,
                                   const struct schedule *schedule, struct chunking chunking)
{
    struct gpu_context *context = copy->context;
    const cudaStream_t *streams =
        chunking.channel_count > 1 ? copy_streams_borrow(&copy->user, call->stream) : NULL;
    if (streams)
        CUDA_TRY(cudaEventRecord(context->order.handover, call->stream));
    for (uint32_t index = 0; index < chunking.channel_count; index++) {
        struct copy_channel *channel = &copy->running[index];
        struct channel start = is_captured(call) ? (struct channel){PACED_START, 0} : copy->channels[index];
        channel->walk = walk_begin(*schedule, call->inputs, call->outputs, chunking, index, start);
        channel->has_ended = channel->has_posted = false;
        pacer_begin(&channel->pacer, context, streams ? streams[index] : call->stream,
                    copy->kernel->wait_mode, is_captured(call) ? STREAM_PACED : STREAM_COPIED + (int)index,
                    start.base);
        context->copy_bases[index] = copy->channels[index].base;
        if (streams)
            CUDA_TRY(cudaStreamWaitEvent(streams[copy->forked_count++], context->order.handover, 0));
    }
    copy->channel_count = chunking.channel_count;
    return is_captured(call) ? pacer_barrier(&copy->running->pacer, PACED_START) : SHMCCL_OK;
}

static shmccl_status begin(void *self, struct task *task, enum task_state *state)
{
    struct copy_transport *copy = self;
    struct gpu_context *context = copy->context;
    struct call *call = task->work;
    const struct schedule *schedule = schedule_find(&context->serial_schedules, call->signature.kind);
    *state = TASK_BLOCKED;
    copy->forked_count = copy->channel_count = 0;
    copy->turn = 0;
    copy->memory.has_host_buffer = false;
    if (schedule->has_reducers && !cpu_reducer_has_room(&copy->reducer, &task->awaited))
        return SHMCCL_OK;
    TRY(kernel_transport.begin(copy->kernel, task, state));
    size_t frame_bytes =
        route_frame_bytes(call->plan.route, context->staging.kernel_frame_bytes, is_captured(call));
    struct chunking chunking = call_chunking(call, schedule, frame_bytes);
    copy->memory.on_host = map_memory(context, call, context->staging.host, frame_bytes, chunking);
    copy->memory.on_device = map_memory(context, call, context->staging.device, frame_bytes, chunking);
    TRY(check_if_on_host(copy, call, call->input, call->inputs));
    TRY(check_if_on_host(copy, call, call->output, call->outputs));
    if (!is_captured(call))
        TRY(cpu_reducer_submit(&copy->reducer, call, chunking, copy->channels));
    return fork_channels(copy, call, schedule, chunking);
}

static shmccl_status join(void *self, const struct call *call)
{
    struct copy_transport *copy = self;
    shmccl_status status = SHMCCL_OK;
    for (uint32_t index = 0; index < copy->forked_count && status == SHMCCL_OK; index++)
        status = call_order_hand_over(&copy->context->order, copy->running[index].pacer.stream, call->stream);
    copy_streams_give_back(&copy->user);
    return status;
}

static shmccl_status end(void *self, struct task *task, enum task_state *state)
{
    return kernel_transport.end(((struct copy_transport *)self)->kernel, task, state);
}

static shmccl_status flush(void *self, const struct call *call)
{
    const struct copy_transport *copy = self;
    bool is_idle;
    for (uint32_t index = 0; index < copy->forked_count; index++)
        TRY(cuda_poll_stream(copy->running[index].pacer.stream, &is_idle));
    return cuda_poll_stream(call->stream, &is_idle);
}

const struct transport copy_transport = {begin, advance, join, end, flush};

/* ---- Opening ---- */

/* After a failure the counters are set ahead, and no longer tell. */
static bool is_idle(const struct stream_user *user)
{
    const struct copy_transport *copy = (const struct copy_transport *)user;
    const struct gpu_context *context = copy->context;
    for (int index = 0; index < COPY_CHANNEL_COUNT; index++)
        if (*lane_counter(context->staging.lane, context->team->rank, STREAM_COPIED + index) !=
            copy->ends[index])
            return false;
    return !team_has_failed(context->team);
}

static size_t scratch_bytes(const struct copy_transport *copy)
{
    return COPY_CHANNEL_COUNT * copy->context->staging.copy_frame_bytes;
}

shmccl_status copy_transport_open(struct copy_transport *copy)
{
    copy->memory.context = copy->context;
    copy->user.is_idle = is_idle;
    TRY(copy_streams_open(copy->context->device, &copy->user));
    return CUDA_CHECK(context_allocate(copy->context, (void **)&copy->memory.scratch, scratch_bytes(copy)));
}

void copy_transport_close(struct copy_transport *copy)
{
    copy_streams_close(&copy->user);
    if (copy->memory.scratch)
        copy->context->device_bytes -= scratch_bytes(copy);
    deferred_free_device(copy->memory.scratch);
    copy->user.shared = NULL;
    copy->memory.scratch = NULL;
}

void copy_transport_reset(struct copy_transport *copy)
{
    for (int index = 0; index < COPY_CHANNEL_COUNT; index++) {
        copy->channels[index] = (struct channel){.base = FIRST_BASE};
        copy->ends[index] = FIRST_BASE;
    }
}
