#include "cuda/collective/copy_engines.h"

#include "cuda/runtime/counters.h"
#include "cuda/runtime/deferred_free.h"

/* One move, resolved. */
struct job {
    const struct call *call;
    struct move move;
    struct wait_target waits[MOST_GPU_WAITS]; /* for data, and then for room */
    int data_count;
    int room_count;
    uint64_t progress;
    struct locations locations;
    const struct location *slot; /* the destinations; either may be NULL */
    const struct location *output;
};

/* cudaMemcpyAsync between two buffers in host memory would block the caller. */
static shmccl_status copy_bytes(const struct copy_transport *copy, char *to, const char *from, uint32_t bytes,
                                enum work_stream stream)
{
    if (copy->has_host_buffer)
        return context_copy(copy->context, to, from, bytes, copy->context->streams[stream]);
    return CUDA_CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, copy->context->streams[stream]));
}

static shmccl_status hand_over(const struct copy_transport *copy, enum work_stream from, enum work_stream to)
{
    return call_order_hand_over(&copy->context->order, copy->context->streams[from],
                                copy->context->streams[to]);
}

static shmccl_status upload(const struct copy_transport *copy, const struct job *job, const char *from)
{
    cudaStream_t up = copy->context->streams[WORK_UP];
    if (copy->kernel->wait_mode == WAIT_IN_STREAM)
        TRY(counters_wait_in_stream(copy->context, up, STREAM_CONSUMED, job->waits + job->data_count,
                                    job->room_count));
    TRY(copy_bytes(copy, job->slot->address, from, job->slot->bytes, WORK_UP));
    return counter_signal(copy->context, up, STREAM_POSTED, job->progress);
}

/* Source i, if it is a slot, goes to `to` + i chunks. */
static shmccl_status download(const struct copy_transport *copy, const struct job *job, char *to)
{
    cudaStream_t down = copy->context->streams[WORK_DOWN];
    if (copy->kernel->wait_mode == WAIT_IN_STREAM)
        TRY(counters_wait_in_stream(copy->context, down, STREAM_POSTED, job->waits, job->data_count));
    for (int index = 0; index < job->data_count; index++) {
        const struct location *source = &job->locations.sources[index];
        if (source->kind == OPERAND_SLOT)
            TRY(copy_bytes(copy, to + (size_t)index * copy->walk.chunk, source->address, source->bytes,
                           WORK_DOWN));
    }
    return counter_signal(copy->context, down, STREAM_CONSUMED, job->progress);
}

/*
 * In place, an output overwrites input that the up stream may still be reading. That cannot happen if the
 * buffer is split and each shard is read once, since a shard's result then depends on that read.
 */
static bool must_outwait_uploads(const struct copy_transport *copy)
{
    const struct schedule *schedule = &copy->walk.schedule;
    return (!schedule->splits_buffer || schedule->rereads_input) && copy->map.input && copy->map.output;
}

static shmccl_status outwait_uploads(const struct copy_transport *copy, const struct job *job,
                                     enum work_stream stream)
{
    if (!job->output || !must_outwait_uploads(copy))
        return SHMCCL_OK;
    return CUDA_CHECK(
        cudaStreamWaitEvent(copy->context->streams[stream], copy->uploaded[job->move.frame], 0));
}

static shmccl_status copy_from_input(const struct copy_transport *copy, const struct job *job)
{
    const char *input = job->locations.sources[0].address;
    if (job->output)
        TRY(copy_bytes(copy, job->output->address, input, job->output->bytes, WORK_COMPUTE));
    if (!job->slot)
        return SHMCCL_OK;
    TRY(upload(copy, job, input));
    if (must_outwait_uploads(copy))
        CUDA_TRY(cudaEventRecord(copy->uploaded[job->move.frame], copy->context->streams[WORK_UP]));
    return SHMCCL_OK;
}

static shmccl_status copy_to_output(const struct copy_transport *copy, const struct job *job)
{
    TRY(outwait_uploads(copy, job, WORK_DOWN));
    TRY(download(copy, job, job->output->address));
    if (!job->slot)
        return SHMCCL_OK;
    TRY(hand_over(copy, WORK_DOWN, WORK_UP));
    return upload(copy, job, job->output->address);
}

static shmccl_status reduce(const struct copy_transport *copy, const struct job *job, const char *scratch,
                            char *result)
{
    struct call_kind kind = job->call->signature.kind;
    struct kernel_local local = {
        .self = copy->context->self,
        .arithmetic = {kind.dtype, kind.op, true, job->move.step->finishes ? copy->walk.schedule.size : 1},
        .source_count = job->data_count,
        .target = result,
        .bytes = job->move.bytes,
    };
    for (int index = 0; index < job->data_count; index++) {
        const struct location *source = &job->locations.sources[index];
        local.ranks[index] = source->rank;
        local.sources[index] =
            source->kind == OPERAND_SLOT ? scratch + (size_t)index * copy->walk.chunk : source->address;
    }
    TRY(hand_over(copy, WORK_DOWN, WORK_COMPUTE));
    TRY(outwait_uploads(copy, job, WORK_COMPUTE));
    return CUDA_CHECK(kernel_launch_local(&local, copy->context->streams[WORK_COMPUTE]));
}

/* A reduction, or a relay from slot to slot. A result that is no output stays in the scratch frame. */
static shmccl_status move_through_scratch(struct copy_transport *copy, const struct job *job)
{
    const cudaStream_t *streams = copy->context->streams;
    int index = (int)(copy->scratch_uses++ % SCRATCH_FRAMES);
    char *scratch = copy->scratch + index * copy->context->staging.copy_frame_bytes;
    char *result = job->output ? job->output->address : scratch;
    enum work_stream producer = job->move.step->reduces ? WORK_COMPUTE : WORK_DOWN;
    if (copy->scratch_uses > SCRATCH_FRAMES)
        CUDA_TRY(cudaStreamWaitEvent(streams[WORK_DOWN], copy->scratch_free[index], 0));
    TRY(download(copy, job, scratch));
    if (job->move.step->reduces)
        TRY(reduce(copy, job, scratch, result));
    if (job->slot) {
        TRY(hand_over(copy, producer, WORK_UP));
        TRY(upload(copy, job, result));
    }
    return CUDA_CHECK(
        cudaEventRecord(copy->scratch_free[index], streams[job->slot && !job->output ? WORK_UP : producer]));
}

static shmccl_status enqueue(struct copy_transport *copy, struct job *job)
{
    struct locations *locations = &job->locations;
    move_resolve(&copy->walk, &job->move, &copy->map, locations);
    job->slot = location_find(locations->destinations, locations->destination_count, OPERAND_SLOT);
    job->output = location_find(locations->destinations, locations->destination_count, OPERAND_OUTPUT);
    job->progress = walk_pass(&copy->walk);
    if (!job->move.step->reduces && locations->sources[0].kind == OPERAND_INPUT)
        return copy_from_input(copy, job);
    return !job->move.step->reduces && job->output ? copy_to_output(copy, job)
                                                   : move_through_scratch(copy, job);
}

static bool is_ready(const struct copy_transport *copy, const struct job *job, struct awaited *awaited)
{
    int rank = copy->walk.schedule.rank;
    return counters_are_reached(copy->context, rank, STREAM_POSTED, job->waits, job->data_count, awaited) &&
           counters_are_reached(copy->context, rank, STREAM_CONSUMED, job->waits + job->data_count,
                                job->room_count, awaited);
}

/* Enqueues one tick at most. The launch queue is finite, and the ranks that drain it may need this thread. */
static shmccl_status advance(void *self, struct task *task, enum task_state *state)
{
    struct copy_transport *copy = self;
    struct walk *walk = &copy->walk;
    struct job job = {.call = task->work};
    uint64_t tick = 0;
    for (*state = TASK_BLOCKED; walk_find(walk, &job.move); *state = TASK_MOVED) {
        if (*state == TASK_MOVED && walk->position / TICK_POSITIONS != tick)
            return SHMCCL_OK;
        tick = walk->position / TICK_POSITIONS;
        job.data_count = job.move.step->source_count;
        job.room_count = walk_list_waits(walk, &job.move, job.waits) - job.data_count;
        if (copy->kernel->wait_mode == WAIT_ON_HOST && !is_ready(copy, &job, &task->awaited))
            return SHMCCL_OK;
        TRY(enqueue(copy, &job));
    }
    copy->channel = walk_end(walk);
    *state = TASK_ENDED;
    TRY(counter_signal(copy->context, copy->context->streams[WORK_UP], STREAM_POSTED, copy->channel.base));
    return counter_signal(copy->context, copy->context->streams[WORK_DOWN], STREAM_CONSUMED,
                          copy->channel.base);
}

static shmccl_status check_if_on_host(struct copy_transport *copy, const char *buffer,
                                      const struct span *shards)
{
    struct cudaPointerAttributes attributes = {.type = cudaMemoryTypeDevice};
    bool is_used = false;
    for (int shard = 0; shard < copy->walk.schedule.size; shard++)
        is_used |= buffer && shards[shard].bytes > 0;
    if (is_used)
        CUDA_TRY(cudaPointerGetAttributes(&attributes, buffer));
    copy->has_host_buffer |=
        attributes.type == cudaMemoryTypeHost || attributes.type == cudaMemoryTypeUnregistered;
    return SHMCCL_OK;
}

static shmccl_status begin(void *self, struct task *task, enum task_state *state)
{
    struct copy_transport *copy = self;
    struct gpu_context *context = copy->context;
    struct call *call = task->work;
    const struct schedule *schedule = schedule_find(&context->schedules, call->signature.kind);
    *state = TASK_BLOCKED;
    if (schedule->has_reducers && !cpu_reducer_has_room(&copy->reducer, &task->awaited))
        return SHMCCL_OK;
    TRY(kernel_transport.begin(copy->kernel, task, state));
    struct chunking chunking = call_chunking(call, schedule, context->staging.copy_frame_bytes);
    copy->walk = walk_begin(*schedule, call->inputs, call->outputs, chunking, 0, copy->channel);
    copy->scratch_uses = 0;
    copy->has_host_buffer = false;
    context->copy_base = copy->channel.base;
    TRY(check_if_on_host(copy, call->input, call->inputs));
    TRY(check_if_on_host(copy, call->output, call->outputs));
    copy->map = copy_memory_map(&context->staging,
                                copy->has_host_buffer ? context->staging.device : context->staging.host);
    copy->map.input = call->input;
    copy->map.output = call->output;
    TRY(cpu_reducer_submit(&copy->reducer, call, chunking, copy->channel));
    CUDA_TRY(cudaEventRecord(context->order.handover, call->stream));
    for (int stream = 0; stream < WORK_STREAM_COUNT; stream++)
        CUDA_TRY(cudaStreamWaitEvent(context->streams[stream], context->order.handover, 0));
    return SHMCCL_OK;
}

static shmccl_status join(void *self, const struct call *call)
{
    const struct gpu_context *context = ((struct copy_transport *)self)->context;
    for (int stream = 0; stream < WORK_STREAM_COUNT; stream++)
        TRY(call_order_hand_over(&context->order, context->streams[stream], call->stream));
    return SHMCCL_OK;
}

static shmccl_status end(void *self, struct task *task, enum task_state *state)
{
    return kernel_transport.end(((struct copy_transport *)self)->kernel, task, state);
}

static shmccl_status flush(void *self, const struct call *call)
{
    bool is_idle;
    for (int stream = 0; stream < WORK_STREAM_COUNT; stream++)
        TRY(cuda_poll_stream(((struct copy_transport *)self)->context->streams[stream], &is_idle));
    return cuda_poll_stream(call->stream, &is_idle);
}

const struct transport copy_transport = {begin, advance, join, end, flush};

shmccl_status copy_transport_open(struct copy_transport *copy)
{
    TRY(cuda_create_events(copy->scratch_free, SCRATCH_FRAMES));
    TRY(cuda_create_events(copy->uploaded, FRAME_COUNT));
    return CUDA_CHECK(
        cudaMalloc((void **)&copy->scratch, SCRATCH_FRAMES * copy->context->staging.copy_frame_bytes));
}

void copy_transport_close(struct copy_transport *copy)
{
    cuda_destroy_events(copy->scratch_free, SCRATCH_FRAMES);
    cuda_destroy_events(copy->uploaded, FRAME_COUNT);
    deferred_free_device(copy->scratch);
}
