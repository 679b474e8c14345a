/*
 * The memcpy route. Uploads, downloads and reductions each have a stream, so that the link is busy both ways.
 *
 * Work is enqueued in the schedule's order and depends only on what was enqueued before it. So it also
 * completes where the driver runs all three streams through one queue, which cannot see that a wait is for a
 * peer.
 */
#include "cuda/runtime/context.h"

struct needs {
    struct wait_target list[GPU_RANKS];
    int count;
};

/* One move, with what it waits for. */
struct job {
    const struct call *call;
    struct move move;
    struct needs data;
    struct needs room;
    uint64_t progress;
    const char *input;
    char *output; /* NULL if the step has none */
};

shmccl_status copier_copy_any(const struct gpu *gpu, char *to, const char *from, uint32_t bytes,
                              cudaStream_t stream)
{
    if (gpu->fabric.is_staged)
        return CUDA_CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
    struct kernel_local local = {
        .self = gpu->self, .source_count = 1, .sources = {from}, .target = to, .bytes = bytes};
    return CUDA_CHECK(kernel_launch_local(&local, stream));
}

static shmccl_status copy(const struct gpu *gpu, char *to, const char *from, uint32_t bytes,
                          cudaStream_t stream)
{
    if (gpu->copier.has_host_buffer)
        return copier_copy_any(gpu, to, from, bytes, stream);
    return CUDA_CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
}

static char *slot_of(const struct gpu *gpu, int rank, const struct move *move, int slot)
{
    const struct staging *staging = &gpu->staging;
    char *region = gpu->copier.has_host_buffer ? staging->pinned.device : staging->pinned.host;
    return region + copy_slot_offset(gpu, &gpu->copier.walk, move, rank, slot);
}

static shmccl_status upload(const struct gpu *gpu, const struct job *job, const char *from)
{
    cudaStream_t up = gpu->copier.streams[COPY_UP];
    TRY(gate_hold_stream(gpu, up, STREAM_CONSUMED, job->room.list, job->room.count));
    TRY(copy(gpu, slot_of(gpu, gpu->team->rank, &job->move, job->move.step->write_slot), from,
             job->move.bytes, up));
    return gate_signal(gpu, up, STREAM_POSTED, job->progress);
}

/* Source i goes to `to` + i chunks. */
static shmccl_status download(const struct gpu *gpu, const struct job *job, char *to)
{
    cudaStream_t down = gpu->copier.streams[COPY_DOWN];
    TRY(gate_hold_stream(gpu, down, STREAM_POSTED, job->data.list, job->data.count));
    for (int index = 0; index < job->data.count; index++) {
        int rank = job->data.list[index].rank;
        if (rank != gpu->team->rank)
            TRY(copy(gpu, to + (size_t)index * gpu->copier.walk.chunk,
                     slot_of(gpu, rank, &job->move, job->move.step->read_slot), job->move.bytes, down));
    }
    return gate_signal(gpu, down, STREAM_CONSUMED, job->progress);
}

/*
 * In place, an output overwrites input that the up stream may still be reading. Where the buffer is cut among
 * the ranks that cannot happen: a piece's result depends on the upload of that piece.
 */
static bool must_outwait_uploads(const struct gpu *gpu, const struct job *job)
{
    return !gpu->copier.walk.schedule.cuts && job->call->input && job->call->output;
}

static shmccl_status outwait_uploads(const struct gpu *gpu, const struct job *job, enum copy_stream stream)
{
    if (!job->output || !must_outwait_uploads(gpu, job))
        return SHMCCL_OK;
    return CUDA_CHECK(
        cudaStreamWaitEvent(gpu->copier.streams[stream], gpu->events[EVENT_UPLOADED + job->move.frame], 0));
}

static shmccl_status copy_input(const struct gpu *gpu, const struct job *job)
{
    const cudaStream_t *streams = gpu->copier.streams;
    if (job->output && job->output != job->input)
        TRY(copy(gpu, job->output, job->input, job->move.bytes, streams[COPY_COMPUTE]));
    if (job->move.step->write_slot == STEP_NONE)
        return SHMCCL_OK;
    TRY(upload(gpu, job, job->input));
    if (must_outwait_uploads(gpu, job))
        CUDA_TRY(cudaEventRecord(gpu->events[EVENT_UPLOADED + job->move.frame], streams[COPY_UP]));
    return SHMCCL_OK;
}

static shmccl_status copy_slot(const struct gpu *gpu, const struct job *job)
{
    TRY(outwait_uploads(gpu, job, COPY_DOWN));
    TRY(download(gpu, job, job->output));
    if (job->move.step->write_slot == STEP_NONE)
        return SHMCCL_OK;
    TRY(chain_hand_over(gpu, gpu->copier.streams[COPY_DOWN], gpu->copier.streams[COPY_UP]));
    return upload(gpu, job, job->output);
}

/* A result that is no output takes the place in the stage that this rank's own input leaves free. */
static struct kernel_local describe_reduction(const struct gpu *gpu, const struct job *job, char *stage)
{
    union call_kind kind = job->call->signature.kind;
    struct kernel_local local = {
        .self = gpu->self,
        .arithmetic = {kind.is.dtype, kind.is.op, true, job->move.step->finishes ? gpu->team->size : 1},
        .source_count = job->data.count,
        .target = job->output,
        .bytes = job->move.bytes,
    };
    for (int index = 0; index < job->data.count; index++) {
        char *place = stage + (size_t)index * gpu->copier.walk.chunk;
        bool is_own = job->data.list[index].rank == gpu->team->rank;
        local.ranks[index] = job->data.list[index].rank;
        local.sources[index] = is_own ? job->input : place;
        local.target = is_own && !job->output ? place : local.target;
    }
    return local;
}

static shmccl_status reduce(struct gpu *gpu, const struct job *job)
{
    struct copier *copier = &gpu->copier;
    const cudaStream_t *streams = copier->streams;
    int index = (int)(copier->reductions++ % STAGE_COUNT);
    char *stage = copier->stages + index * gpu->staging.copy.frame_bytes;
    cudaEvent_t stage_free = gpu->events[EVENT_STAGE_FREE + index];
    struct kernel_local local = describe_reduction(gpu, job, stage);

    if (copier->reductions > STAGE_COUNT)
        CUDA_TRY(cudaStreamWaitEvent(streams[COPY_DOWN], stage_free, 0));
    TRY(download(gpu, job, stage));
    TRY(chain_hand_over(gpu, streams[COPY_DOWN], streams[COPY_COMPUTE]));
    TRY(outwait_uploads(gpu, job, COPY_COMPUTE));
    CUDA_TRY(kernel_launch_local(&local, streams[COPY_COMPUTE]));
    if (job->move.step->write_slot != STEP_NONE) {
        TRY(chain_hand_over(gpu, streams[COPY_COMPUTE], streams[COPY_UP]));
        TRY(upload(gpu, job, local.target));
    }
    return CUDA_CHECK(cudaEventRecord(stage_free, streams[job->output ? COPY_COMPUTE : COPY_UP]));
}

static void describe_job(const struct walk *walk, struct job *job)
{
    const struct step *step = job->move.step;
    job->data.count = step->source_count;
    job->room.count = walk_room_need_count(walk, &job->move);
    for (int index = 0; index < job->data.count; index++)
        job->data.list[index] = walk_data_need(walk, &job->move, index);
    for (int index = 0; index < job->room.count; index++)
        job->room.list[index] = walk_room_need(walk, &job->move, index);
    job->input = step->input != STEP_NONE ? job->call->input + walk_input_offset(walk, &job->move) : NULL;
    job->output = step->output != STEP_NONE ? job->call->output + walk_output_offset(walk, &job->move) : NULL;
}

shmccl_status copier_advance(struct gpu *gpu, struct task *task, enum task_state *state)
{
    struct walk *walk = &gpu->copier.walk;
    struct job job = {.call = task->work};
    uint64_t tick = 0;
    for (*state = TASK_BLOCKED; walk_find(walk, &job.move); *state = TASK_MOVED) {
        /* The launch queue is finite, and the ranks that would drain it may be waiting for this thread. */
        if (*state == TASK_MOVED && walk->position / TICK_POSITIONS != tick)
            return SHMCCL_OK;
        tick = walk->position / TICK_POSITIONS;
        describe_job(walk, &job);
        if (gpu->is_call_gated && !(gate_is_open(gpu, task, STREAM_POSTED, job.data.list, job.data.count) &&
                                    gate_is_open(gpu, task, STREAM_CONSUMED, job.room.list, job.room.count)))
            return SHMCCL_OK;
        job.progress = walk_pass(walk);
        TRY(job.move.step->reduces ? reduce(gpu, &job)
            : job.input            ? copy_input(gpu, &job)
                                   : copy_slot(gpu, &job));
    }
    gpu->copier.channel = walk_end(walk);
    *state = TASK_ENDED;
    TRY(gate_signal(gpu, gpu->copier.streams[COPY_UP], STREAM_POSTED, gpu->copier.channel.base));
    return gate_signal(gpu, gpu->copier.streams[COPY_DOWN], STREAM_CONSUMED, gpu->copier.channel.base);
}

static shmccl_status notice_host_buffer(struct copier *copier, const char *buffer, const struct span *spans)
{
    struct cudaPointerAttributes attributes = {.type = cudaMemoryTypeDevice};
    bool is_used = false;
    for (int piece = 0; piece < copier->walk.schedule.size; piece++)
        is_used |= buffer && spans[piece].bytes > 0;
    if (is_used)
        CUDA_TRY(cudaPointerGetAttributes(&attributes, buffer));
    copier->has_host_buffer |=
        attributes.type == cudaMemoryTypeHost || attributes.type == cudaMemoryTypeUnregistered;
    return SHMCCL_OK;
}

shmccl_status copier_begin(struct gpu *gpu, struct call *call)
{
    struct copier *copier = &gpu->copier;
    const struct schedule *schedule = schedule_find(&gpu->schedules, call->signature.kind);
    struct chunking chunking = call_chunking(call, schedule, &gpu->staging.copy);
    copier->walk = walk_begin(*schedule, call->inputs, call->outputs, chunking, 0, copier->channel);
    copier->reductions = 0;
    copier->has_host_buffer = false;
    atomic_store(&copier->base_for_monitor, copier->channel.base);
    TRY(notice_host_buffer(copier, call->input, call->inputs));
    TRY(notice_host_buffer(copier, call->output, call->outputs));
    TRY(reducer_follow(gpu, call, chunking));

    CUDA_TRY(cudaEventRecord(gpu->events[EVENT_HANDOVER], call->stream));
    for (int stream = 0; stream < COPY_STREAM_COUNT; stream++)
        CUDA_TRY(cudaStreamWaitEvent(copier->streams[stream], gpu->events[EVENT_HANDOVER], 0));
    return SHMCCL_OK;
}

shmccl_status copier_end(struct gpu *gpu, const struct call *call)
{
    for (int stream = 0; stream < COPY_STREAM_COUNT; stream++)
        TRY(chain_hand_over(gpu, gpu->copier.streams[stream], call->stream));
    return SHMCCL_OK;
}
