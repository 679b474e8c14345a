#include "cuda/collective/kernel.h"

#include "cuda/runtime/counters.h"
#include "cuda/runtime/hold.h"
#include "monitor/profile.h"

#include <string.h>

static void describe_walk(const struct gpu_context *context, struct call *call, struct kernel_walk *launch)
{
    const struct staging *staging = &context->staging;
    const struct schedule *schedule = schedule_find(&context->schedules, call->signature.kind);
    launch->is_probe = call->probe != NULL;
    launch->input = call->input;
    launch->output = call->output;
    launch->first = launch->last = 0;
    launch->chunking = call_chunking(call, schedule, staging->kernel_frame_bytes);
    launch->outboxes = (struct outboxes){staging->device + staging->outbox_offset, staging->rank_bytes,
                                         staging->kernel_frame_bytes};
    launch->p2p = call->plan.route == ROUTE_P2P ? context->p2p : (struct kernel_p2p){0};
    launch->schedule = *schedule;
    memcpy(launch->steps, schedule->steps, schedule->step_count * sizeof *launch->steps);
    memcpy(launch->operands, schedule->operands, schedule->operand_count * sizeof *launch->operands);
    memcpy(launch->inputs, call->inputs, schedule->size * sizeof *launch->inputs);
    memcpy(launch->outputs, call->outputs, schedule->size * sizeof *launch->outputs);
}

static void describe_ll(const struct team *team, const struct call *call, struct kernel_ll *launch)
{
    struct call_kind kind = call->signature.kind;
    const struct collective_traits *traits = &collective_traits[kind.collective];
    launch->input = call->input;
    launch->output = call->output;
    launch->bytes = call->bytes;
    launch->sources = !call->output             ? 0
                      : traits->input.root_only ? rank_bit(kind.root)
                                                : all_ranks(team->size);
    launch->input_shards = traits->input.per_rank ? team->size : 1;
    launch->output_per_rank = traits->output.per_rank;
}

static void describe_launch(const struct gpu_context *context, struct call *call, struct kernel_call *launch)
{
    const struct signature *signature = &call->signature;
    launch->body = call->plan.is_ll ? BODY_LL : route_has_copies(call->plan.route) ? BODY_NONE : BODY_WALK;
    launch->header = (struct kernel_header){.self = context->self,
                                            .begins = true,
                                            .dtype = signature->kind.dtype,
                                            .op = signature->kind.op,
                                            .reduces = collective_traits[signature->kind.collective].reduces,
                                            .kind = kind_encode(signature->kind),
                                            .count = signature->count,
                                            .checksum = signature->checksum,
                                            .factor = call->factor.bits,
                                            .device_factor = call->device_factor};
    if (context->team->settings.report && signature->kind.is_captured) {
        struct call_count count = collective_count(call, context->team->rank, context->team->size);
        launch->header.counted = count;
        launch->header.is_counted = count.calls > 0 || count.bytes > 0;
    }
    if (launch->body == BODY_LL)
        describe_ll(context->team, call, &launch->ll);
    if (launch->body == BODY_WALK)
        describe_walk(context, call, &launch->walk);
}

/* A walk runs the moves from where the previous launch stopped, up to position `last`. */
static shmccl_status launch_up_to(struct kernel_call *launch, const struct call *call, uint64_t last,
                                  bool ends)
{
    if (launch->body == BODY_WALK) {
        launch->walk.first = launch->walk.last;
        launch->walk.last = last;
    }
    launch->header.ends = ends;
    TRY(call->probe && call->probe->launch ? call->probe->launch(call->probe, launch, call->stream)
                                           : CUDA_CHECK(kernel_launch_call(launch, call->stream)));
    launch->header.begins = false;
    return SHMCCL_OK;
}

/* ---- Gated moves: the host walks every channel, and launches only moves that are ready ---- */

static bool has_gated_moves(const struct kernel_transport *kernel)
{
    return kernel->wait_mode == WAIT_ON_HOST && kernel->launch.body == BODY_WALK;
}

static struct walk walk_of_channel(const struct kernel_transport *kernel, uint32_t channel)
{
    const struct kernel_walk *launch = &kernel->launch.walk;
    struct walk walk = walk_begin(launch->schedule, launch->inputs, launch->outputs, launch->chunking,
                                  channel, kernel->channels[channel]);
    walk.position = launch->last;
    return walk;
}

/*
 * A graph's replays advance the channels without the host. Once they have ended, the rank's counters say how
 * far. The rounds of the last call are not known, so every frame is taken to have been used.
 */
static shmccl_status catch_up_with_replays(struct kernel_transport *kernel)
{
    const struct gpu_context *context = kernel->context;
    CUDA_TRY(cudaEventSynchronize(context->order.last_call));
    for (int channel = 0; channel < CHANNEL_COUNT; channel++) {
        shared_word *progress =
            lane_counter(context->staging.lane, context->team->rank, STREAM_PROGRESS + channel);
        kernel->channels[channel] = (struct channel){atomic_load(progress), FRAME_COUNT};
    }
    return SHMCCL_OK;
}

/* The position of the first move that is not ready, or UINT64_MAX. `has_ready`: a ready one precedes it. */
static uint64_t find_first_unready(const struct kernel_transport *kernel, struct task *task, bool *has_ready)
{
    uint64_t unready = UINT64_MAX;
    uint64_t ready = UINT64_MAX;
    for (uint32_t channel = 0; channel < kernel->launch.walk.chunking.channel_count; channel++) {
        struct walk walk = walk_of_channel(kernel, channel);
        for (struct move move; walk_find(&walk, &move) && walk.position < unready; walk_pass(&walk)) {
            struct wait_target waits[MOST_GPU_WAITS];
            int count = walk_list_waits(&walk, &move, waits);
            if (counters_are_reached(kernel->context, walk.schedule.rank, STREAM_PROGRESS + (int)channel,
                                     waits, count, &task->awaited))
                ready = smaller(ready, walk.position);
            else
                unready = walk.position;
        }
    }
    *has_ready = ready < unready;
    return unready;
}

/* ---- The phases ---- */

static shmccl_status begin(void *self, struct task *task, enum task_state *state)
{
    struct kernel_transport *kernel = self;
    struct call *call = task->work;
    kernel->wait_mode = plan_wait_mode(&call->plan, kernel->context->team->rank);
    kernel->has_met_all = false;
    describe_launch(kernel->context, call, &kernel->launch);
    if (call->plan.waiting.mode != WAIT_IN_KERNEL)
        kernel->launch.header.arrival = ++kernel->arrivals;
    *state = TASK_ENDED;
    if (has_gated_moves(kernel))
        return kernel->context->order.has_captured ? catch_up_with_replays(kernel) : SHMCCL_OK;
    bool is_one_launch = kernel->wait_mode == WAIT_IN_KERNEL && kernel->launch.body != BODY_NONE;
    return is_one_launch ? SHMCCL_OK : launch_up_to(&kernel->launch, call, 0, false);
}

/* Moves that are not gated run in the last launch. */
static shmccl_status advance(void *self, struct task *task, enum task_state *state)
{
    struct kernel_transport *kernel = self;
    *state = TASK_ENDED;
    if (!has_gated_moves(kernel))
        return SHMCCL_OK;
    bool has_ready;
    uint64_t unready = find_first_unready(kernel, task, &has_ready);
    *state = unready == UINT64_MAX ? TASK_ENDED : has_ready ? TASK_MOVED : TASK_BLOCKED;
    if (has_ready || kernel->launch.header.begins)
        TRY(launch_up_to(&kernel->launch, task->work, unready, false));
    for (uint32_t channel = 0; *state == TASK_ENDED && channel < kernel->launch.walk.chunking.channel_count;
         channel++) {
        struct walk walk = walk_of_channel(kernel, channel);
        kernel->channels[channel] = walk_end(&walk);
    }
    return SHMCCL_OK;
}

/* After a failure the last kernel holds the stream, or a stream wait does if a watchdog would kill it. */
static shmccl_status launch_last(struct kernel_transport *kernel, const struct call *call)
{
    const struct gpu_context *context = kernel->context;
    struct stream_word held = {lane_counter(context->self.lane, context->team->rank, STREAM_HELD), 0};
    kernel->launch.header.holds = !hold_is_in_force(context->hold) ||
                                  !(context->fabric.watchdogs & rank_bit(context->team->rank)) ||
                                  !context->fabric.has_stream_waits || call->signature.kind.is_captured;
    TRY(launch_up_to(&kernel->launch, call, UINT64_MAX, true));
    return kernel->launch.header.holds ? SHMCCL_OK
                                       : stream_ops_wait(&context->stream_ops, call->stream, &held, 1);
}

static shmccl_status end(void *self, struct task *task, enum task_state *state)
{
    struct kernel_transport *kernel = self;
    const struct team *team = kernel->context->team;
    const struct call *call = task->work;
    struct wait_target arrivals[GPU_RANKS];
    for (int rank = 0; rank < team->size; rank++)
        arrivals[rank] = (struct wait_target){rank, kernel->arrivals};
    *state = TASK_BLOCKED;
    if (kernel->wait_mode == WAIT_ON_HOST &&
        !counters_are_reached(kernel->context, team->rank, STREAM_ARRIVED, arrivals, team->size,
                              &task->awaited))
        return SHMCCL_OK;
    if (kernel->wait_mode == WAIT_IN_STREAM && !kernel->has_met_all)
        TRY(counters_signal_and_wait(kernel->context, call->stream, STREAM_ARRIVED, NULL, arrivals,
                                     team->size));
    *state = TASK_ENDED;
    return launch_last(kernel, call);
}

static shmccl_status flush(void *self, const struct call *call)
{
    (void)self;
    bool is_idle;
    return cuda_poll_stream(call->stream, &is_idle);
}

const struct transport kernel_transport = {begin, advance, NULL, end, flush};
