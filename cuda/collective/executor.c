#include "cuda/collective/executor.h"

#include "cuda/runtime/hold.h"

void collectives_init(struct gpu_collectives *collectives, struct gpu_context *context)
{
    collectives->context = collectives->kernel.context = collectives->copy.context = context;
    collectives->copy.reducer.context = collectives->staged.context = context;
    collectives->copy.kernel = &collectives->kernel;
}

struct binding {
    const struct transport *transport;
    void *self;
};

static struct binding bind_route(struct gpu_collectives *collectives, enum route route)
{
    switch (route) {
    case ROUTE_MEMCPY:
    case ROUTE_MIXED:
        return (struct binding){&copy_transport, &collectives->copy};
    case ROUTE_STAGED:
        return (struct binding){&staged_transport, &collectives->staged};
    case ROUTE_P2P:
    case ROUTE_MAPPED:
        return (struct binding){&kernel_transport, &collectives->kernel};
    case ROUTE_AUTO:
    case ROUTE_COUNT:
        break;
    }
    __builtin_unreachable();
}

/* Goes through as many phases as can be ended now. */
static shmccl_status run_phases(struct gpu_collectives *collectives, struct binding bound, struct task *task,
                                enum task_state *state)
{
    const struct transport *transport = bound.transport;
    const struct call *call = task->work;
    if (collectives->phase == PHASE_BEGIN) {
        TRY(transport->begin(bound.self, task, state));
        collectives->phase = *state == TASK_ENDED ? PHASE_ADVANCE : PHASE_BEGIN;
    }
    if (collectives->phase == PHASE_ADVANCE) {
        TRY(transport->advance(bound.self, task, state));
        if (*state == TASK_ENDED && transport->join)
            TRY(transport->join(bound.self, call));
        collectives->phase = *state == TASK_ENDED ? PHASE_END : PHASE_ADVANCE;
    }
    return collectives->phase == PHASE_END ? transport->end(bound.self, task, state) : SHMCCL_OK;
}

static shmccl_status take_turn(struct gpu_collectives *collectives, struct binding bound, struct task *task,
                               enum task_state *state)
{
    struct gpu_context *context = collectives->context;
    const struct call *call = task->work;
    TRY(team_status(context->team));
    if (!task->has_started)
        TRY(call_order_begin(&context->order, call->stream, call->signature.kind.is_captured));
    shmccl_status status = run_phases(collectives, bound, task, state);
    task->has_started = true;
    TRY(status);
    if (*state == TASK_ENDED)
        TRY(call_order_end(&context->order, call->stream, call->signature.kind.is_captured));
    bool is_awaited =
        *state == TASK_BLOCKED || (*state == TASK_ENDED && call->plan.waiting.mode == WAIT_ON_HOST);
    return is_awaited && bound.transport->flush ? bound.transport->flush(bound.self, call) : SHMCCL_OK;
}

void collectives_abandon(const struct task *task)
{
    struct gpu_collectives *collectives = task->executor;
    const struct call *call = task->work;
    struct binding bound = bind_route(collectives, call->plan.route);
    if (collectives->phase != PHASE_END && bound.transport->join)
        bound.transport->join(bound.self, call);
    call_order_end(&collectives->context->order, call->stream, call->signature.kind.is_captured);
}

static enum task_state advance(struct task *task)
{
    struct gpu_collectives *collectives = task->executor;
    struct team *team = collectives->context->team;
    struct binding bound = bind_route(collectives, ((struct call *)task->work)->plan.route);
    struct device_guard guard;
    enum task_state state = TASK_ENDED;
    if (!task->has_started)
        collectives->phase = PHASE_BEGIN;
    bool is_current = ((struct call *)task->work)->is_device_current;
    bool has_entered = is_current || team_propagate(team, device_guard_enter(collectives->context->device,
                                                                             &guard)) == SHMCCL_OK;
    bool has_failed =
        !has_entered || team_propagate(team, take_turn(collectives, bound, task, &state)) != SHMCCL_OK;
    if (has_failed && task->has_started)
        collectives_abandon(task);
    if (has_entered && !is_current)
        device_guard_leave(&guard);
    return has_failed ? task_end(task, team_status(team)) : state;
}

static bool writes_to_buffers_of(const struct call *writer, const struct call *other)
{
    uintptr_t output = (uintptr_t)writer->output;
    return overlap(output, writer->output_bytes, (uintptr_t)other->input, other->input_bytes) ||
           overlap(output, writer->output_bytes, (uintptr_t)other->output, other->output_bytes);
}

/*
 * A call may take several turns to enqueue, and another communicator's call on the same stream must not come
 * in between. Gated ranks that share a stream have to take turns, though, so only their buffers can set an
 * order.
 */
static bool follows(const struct task *task, const struct task *earlier)
{
    const struct gpu_context *context = ((struct gpu_collectives *)earlier->executor)->context;
    const struct call *call = task->work;
    const struct call *earlier_call = earlier->work;
    if (task->queue != earlier->queue || call->stream != earlier_call->stream)
        return false;
    return !fabric_gating_reason(&context->fabric, context->team->size, &context->team->settings, false) ||
           writes_to_buffers_of(call, earlier_call) || writes_to_buffers_of(earlier_call, call);
}

static void hold_streams(const struct task *task)
{
    hold_stream(((struct gpu_collectives *)task->executor)->context->hold,
                ((struct call *)task->work)->stream, task);
}

void collectives_prepare(struct gpu_collectives *collectives, struct call *call, struct task *task)
{
    *task = (struct task){advance,
                          follows,
                          hold_streams,
                          collectives,
                          call,
                          .queue = collectives->context->device + 1,
                          .stream = call->stream};
}
