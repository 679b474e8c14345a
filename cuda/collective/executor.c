/*
 * Puts a collective on a stream. It begins with a launch that publishes its header, moves its data, and ends
 * with a launch that matches the peers' headers. On a GPU of its own, without a watchdog, one launch does all
 * three.
 */
#include "cuda/runtime/context.h"

#include <string.h>

static bool is_on_copy_engines(const struct call *call)
{
    return call->signature.kind.is.route == ROUTE_MEMCPY;
}

static void describe_walk(const struct gpu *gpu, struct call *call, struct kernel_call *launch)
{
    const struct schedule *schedule = schedule_find(&gpu->schedules, call->signature.kind);
    launch->body = BODY_WALK;
    launch->chunking = call_chunking(call, schedule, &gpu->staging.kernel);
    launch->route = gpu->routes[call->signature.kind.is.route];
    launch->schedule = *schedule;
    memcpy(launch->steps, schedule->steps, schedule->step_count * sizeof *launch->steps);
    memcpy(launch->links, schedule->links, schedule->link_count * sizeof *launch->links);
    memcpy(launch->inputs, call->inputs, schedule->size * sizeof *launch->inputs);
    memcpy(launch->outputs, call->outputs, schedule->size * sizeof *launch->outputs);
}

static void describe_launch(const struct gpu *gpu, struct call *call, struct kernel_call *launch)
{
    const struct signature *signature = &call->signature;
    *launch = (struct kernel_call){.self = gpu->self,
                                   .body = call->is_ll ? BODY_LL : BODY_NONE,
                                   .begins = true,
                                   .kind = signature->kind.bits,
                                   .count = signature->count,
                                   .checksum = signature->checksum,
                                   .factor = call->factor.bits,
                                   .device_factor = call->device_factor,
                                   .dtype = signature->kind.is.dtype,
                                   .op = signature->kind.is.op,
                                   .input = call->input,
                                   .output = call->output,
                                   .chunking.channel_count = 1};
    if (call->is_ll)
        launch->chunking = (struct chunking){call->bytes, round_up(call->bytes, 16), 1};
    else if (!is_on_copy_engines(call))
        describe_walk(gpu, call, launch);
}

/* Launches the stretch from where the last one stopped. */
static shmccl_status launch_up_to(struct gpu *gpu, const struct call *call, uint64_t last, bool ends)
{
    struct kernel_call *launch = &gpu->launch;
    launch->first = launch->last;
    launch->last = last;
    launch->ends = ends;
    TRY(gpu->launches_aside ? probe_launch_aside(gpu, call->stream)
                            : CUDA_CHECK(kernel_launch_call(launch, call->stream)));
    launch->begins = false;
    return SHMCCL_OK;
}

/* ---- Gated kernels: the host walks every channel, and launches what no block would have to wait in ---- */

static struct walk walk_of_channel(const struct gpu *gpu, uint32_t channel)
{
    const struct kernel_call *launch = &gpu->launch;
    struct walk walk = walk_begin(launch->schedule, launch->inputs, launch->outputs, launch->chunking,
                                  channel, gpu->gated_channels[channel]);
    walk.position = launch->last;
    return walk;
}

/*
 * A graph's replays move the channels without the host. Once they have ended, the rank's counters tell where
 * to. The rounds of the last call are not known, so the gate takes every frame to have been used.
 */
static shmccl_status catch_up_with_replays(struct gpu *gpu)
{
    CUDA_TRY(cudaEventSynchronize(gpu->events[EVENT_CHAIN]));
    for (int channel = 0; channel < CHANNEL_COUNT; channel++) {
        shared_word *progress = lane_counter(gpu->staging.lane, gpu->team->rank, STREAM_PROGRESS + channel);
        gpu->gated_channels[channel] = (struct channel){atomic_load(progress), FRAME_COUNT};
    }
    return SHMCCL_OK;
}

/* The position of the first move that is not ready, or UINT64_MAX. Tells whether a ready one comes before it.
 */
static uint64_t find_first_unready(const struct gpu *gpu, struct task *task, bool *has_ready)
{
    uint64_t unready = UINT64_MAX;
    uint64_t ready = UINT64_MAX;
    for (uint32_t channel = 0; channel < gpu->launch.chunking.channel_count; channel++) {
        struct walk walk = walk_of_channel(gpu, channel);
        for (struct move move; walk_find(&walk, &move) && walk.position < unready; walk_pass(&walk)) {
            struct wait_target needs[2 * GPU_RANKS];
            int count = walk_need_count(&walk, &move);
            for (int index = 0; index < count; index++)
                needs[index] = walk_need(&walk, &move, index);
            if (gate_is_open(gpu, task, STREAM_PROGRESS + (int)channel, needs, count))
                ready = smaller(ready, walk.position);
            else
                unready = walk.position;
        }
    }
    *has_ready = ready < unready;
    return unready;
}

static shmccl_status launch_ready_moves(struct gpu *gpu, struct task *task, enum task_state *state)
{
    bool has_ready;
    uint64_t unready = find_first_unready(gpu, task, &has_ready);
    *state = unready == UINT64_MAX ? TASK_ENDED : has_ready ? TASK_MOVED : TASK_BLOCKED;
    if (has_ready || gpu->launch.begins)
        TRY(launch_up_to(gpu, task->work, unready, false));
    for (uint32_t channel = 0; *state == TASK_ENDED && channel < gpu->launch.chunking.channel_count;
         channel++) {
        struct walk walk = walk_of_channel(gpu, channel);
        gpu->gated_channels[channel] = walk_end(&walk);
    }
    return SHMCCL_OK;
}

/* ---- The phases of a call ---- */

/* A kernel that spins for a late peer would be killed on a card that drives a display. */
static bool awaits_arrivals(const struct gpu *gpu, const struct call *call, bool has_watchdog)
{
    return gpu->is_call_gated || is_on_copy_engines(call) ||
           (has_watchdog && !call->signature.kind.is.is_captured);
}

static bool awaits_arrivals_here(const struct gpu *gpu, const struct call *call)
{
    return awaits_arrivals(gpu, call, gpu->any_has_watchdog && gpu->cards[gpu->team->rank].has_watchdog);
}

static shmccl_status begin(struct gpu *gpu, struct call *call)
{
    bool is_captured = call->signature.kind.is.is_captured;
    gpu->is_call_gated =
        (gpu->is_gated && !is_captured) || (is_on_copy_engines(call) && !gpu->fabric.has_stream_waits);
    describe_launch(gpu, call, &gpu->launch);
    if (awaits_arrivals(gpu, call, gpu->any_has_watchdog))
        gpu->launch.arrival = ++gpu->arrivals;
    bool has_gated_moves = gpu->is_call_gated && gpu->launch.body == BODY_WALK;
    if (has_gated_moves && gpu->has_captured)
        TRY(catch_up_with_replays(gpu));
    TRY(chain_begin(gpu, call->stream, is_captured));
    gpu->phase = has_gated_moves || is_on_copy_engines(call) ? PHASE_MOVE : PHASE_END;
    if (awaits_arrivals_here(gpu, call) && !has_gated_moves)
        TRY(launch_up_to(gpu, call, 0, false));
    return is_on_copy_engines(call) ? copier_begin(gpu, call) : SHMCCL_OK;
}

static shmccl_status move(struct gpu *gpu, struct task *task, enum task_state *state)
{
    bool has_copies = is_on_copy_engines(task->work);
    TRY(has_copies ? copier_advance(gpu, task, state) : launch_ready_moves(gpu, task, state));
    if (*state != TASK_ENDED)
        return SHMCCL_OK;
    if (has_copies)
        TRY(copier_end(gpu, task->work));
    *state = TASK_MOVED;
    gpu->phase = PHASE_END;
    return SHMCCL_OK;
}

/* After a failure the last kernel of a call holds the stream, but a display's watchdog would kill it. */
static shmccl_status launch_last(struct gpu *gpu, const struct call *call)
{
    struct stream_word held = {lane_counter(gpu->self.lane, gpu->team->rank, STREAM_HELD), 0};
    gpu->launch.holds = !hold_is_in_force(gpu) || !gpu->cards[gpu->team->rank].has_watchdog ||
                        !gpu->fabric.has_stream_waits || call->signature.kind.is.is_captured;
    TRY(launch_up_to(gpu, call, UINT64_MAX, true));
    return gpu->launch.holds ? SHMCCL_OK : stream_ops_wait(&gpu->stream_ops, call->stream, &held, 1);
}

static shmccl_status end(struct gpu *gpu, struct task *task, enum task_state *state)
{
    const struct call *call = task->work;
    struct wait_target arrivals[GPU_RANKS];
    int count = awaits_arrivals_here(gpu, call) ? gpu->team->size : 0;
    for (int rank = 0; rank < count; rank++)
        arrivals[rank] = (struct wait_target){rank, gpu->arrivals};
    *state = TASK_BLOCKED;
    if (gpu->is_call_gated && !gate_is_open(gpu, task, STREAM_ARRIVED, arrivals, count))
        return SHMCCL_OK;
    TRY(gate_hold_stream(gpu, call->stream, STREAM_ARRIVED, arrivals, count));
    TRY(launch_last(gpu, call));
    *state = TASK_ENDED;
    return chain_end(gpu, call->stream, call->signature.kind.is.is_captured);
}

/* Gated peers wait on their hosts for this rank's work, which is only sure to start if it is asked after. */
static shmccl_status nudge(const struct gpu *gpu, const struct call *call)
{
    bool is_idle;
    for (int stream = 0; is_on_copy_engines(call) && stream < COPY_STREAM_COUNT; stream++)
        TRY(cuda_poll_stream(gpu->copier.streams[stream], &is_idle));
    return cuda_poll_stream(call->stream, &is_idle);
}

static shmccl_status take_step(struct gpu *gpu, struct task *task, enum task_state *state)
{
    TRY(team_status(gpu->team));
    if (gpu->fabric.is_staged)
        return staged_advance(gpu, task, state);
    const struct call *call = task->work;
    *state = TASK_BLOCKED;
    if (gpu->phase == PHASE_BEGIN && call->signature.kind.is.algorithm == ALGORITHM_CPU &&
        !reducer_has_room(gpu, task))
        return nudge(gpu, task->work);
    if (gpu->phase == PHASE_BEGIN)
        TRY(begin(gpu, task->work));
    TRY(gpu->phase == PHASE_MOVE ? move(gpu, task, state) : end(gpu, task, state));
    return gpu->is_call_gated && *state != TASK_MOVED ? nudge(gpu, task->work) : SHMCCL_OK;
}

/* What is already enqueued still touches the caller's buffers, so the stream and the chain must cover it. */
static void abandon(struct gpu *gpu, const struct call *call)
{
    if (gpu->phase == PHASE_MOVE && (is_on_copy_engines(call) || gpu->fabric.is_staged))
        copier_end(gpu, call);
    if (gpu->phase != PHASE_BEGIN)
        chain_end(gpu, call->stream, call->signature.kind.is.is_captured);
}

static enum task_state advance(struct task *task)
{
    struct gpu *gpu = task->executor;
    if (!task->has_started)
        gpu->phase = PHASE_BEGIN;
    task->has_started = true;
    struct device_guard guard;
    if (team_propagate(gpu->team, device_guard_enter(gpu->device, &guard)) != SHMCCL_OK) {
        abandon(gpu, task->work);
        return task_end(task, team_status(gpu->team));
    }
    enum task_state state = TASK_ENDED;
    bool has_failed = team_propagate(gpu->team, take_step(gpu, task, &state)) != SHMCCL_OK;
    if (has_failed)
        abandon(gpu, task->work);
    device_guard_leave(&guard);
    return has_failed ? task_end(task, team_status(gpu->team)) : state;
}

static bool writes_to_buffers_of(const struct call *writer, const struct call *other)
{
    uintptr_t output = (uintptr_t)writer->output;
    return overlap(output, writer->output_bytes, (uintptr_t)other->input, other->input_bytes) ||
           overlap(output, writer->output_bytes, (uintptr_t)other->output, other->output_bytes);
}

/*
 * A call may take several turns to enqueue, and another communicator's call on the same stream must not slip
 * in. Gated ranks that share a stream have to take turns, though, so for them only the buffers can set an
 * order.
 */
static bool follows(const struct task *task, const struct task *earlier)
{
    if (earlier->advance != advance)
        return false;
    const struct gpu *gpu = task->executor;
    const struct gpu *earlier_gpu = earlier->executor;
    const struct call *call = task->work;
    const struct call *earlier_call = earlier->work;
    if (gpu->device != earlier_gpu->device || call->stream != earlier_call->stream)
        return false;
    return !earlier_gpu->is_gated || writes_to_buffers_of(call, earlier_call) ||
           writes_to_buffers_of(earlier_call, call);
}

static void hold_streams(const struct task *task)
{
    const struct call *call = task->work;
    hold_stream_of_task(task->executor, task, call->stream);
}

void gpu_prepare(struct gpu *gpu, struct call *call, struct task *task)
{
    *task = (struct task){.advance = advance,
                          .follows = follows,
                          .hold_streams = hold_streams,
                          .executor = gpu,
                          .work = call,
                          .queue = gpu->device + 1};
}
