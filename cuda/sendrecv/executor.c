#include "cuda/sendrecv/executor.h"

#include "cuda/runtime/counters.h"
#include "cuda/runtime/hold.h"
#include "monitor/job_profile.h"

#include <stdlib.h>

#define LONGEST_LOCAL_COPY (1024 * MIB)

static struct plan choose_plan(const struct gpu_context *context, bool is_captured)
{
    return plan_choose_for_messages(context->team->size, &context->fabric, &context->team->settings,
                                    is_captured);
}

shmccl_status gpu_sendrecv_open(struct gpu_sendrecv *sendrecv)
{
    struct connections *connections = &sendrecv->connections;
    struct plan plan = choose_plan(connections->context, false);
    TRY(cuda_create_streams(&sendrecv->fork_in_graph, 1));
    sendrecv->current.connections = connections;
    if (plan.route == ROUTE_MEMCPY || plan.route == ROUTE_STAGED)
        TRY(cuda_create_streams(&sendrecv->current.down_stream, 1));
    TRY(connections_open(connections, &plan, connections->context->stream));
    if (plan.route == ROUTE_STAGED)
        return host_buffer_allocate((size_t)ROLE_COUNT * connections->context->team->size *
                                        connections->frame_bytes,
                                    &sendrecv->on_host.frames);
    return CUDA_CHECK(context_allocate(connections->context, (void **)&sendrecv->kernel.long_list,
                                       MOST_PAGES * sizeof(struct descriptor_page)));
}

void gpu_sendrecv_close(struct gpu_sendrecv *sendrecv)
{
    cuda_destroy_streams(&sendrecv->fork_in_graph, 1);
    cuda_destroy_streams(&sendrecv->current.down_stream, 1);
    deferred_free_device(sendrecv->kernel.long_list);
    deferred_free_device(sendrecv->connections.states);
    deferred_free_host_buffer(sendrecv->on_host.frames);
}

shmccl_status gpu_batch_add(struct gpu_batch *batch, const struct message *message, bool is_captured)
{
    if (batch->count == MOST_STREAM_MESSAGES)
        return error_set(SHMCCL_ERR_UNSUPPORTED,
                         "a group takes at most %d stream sends and receives for each comm",
                         MOST_STREAM_MESSAGES);
    if (batch->count > 0 && is_captured != batch->is_captured)
        return error_set(SHMCCL_ERR_UNSUPPORTED, "a group's sends and receives on one comm run together, but "
                                                 "only some of their streams are being captured");
    if (batch->count == batch->capacity) {
        size_t capacity = larger(4, 2 * batch->capacity);
        struct message *messages = reallocarray(batch->messages, capacity, sizeof *messages);
        if (!messages)
            return error_system("cannot record a call in the group");
        batch->messages = messages;
        batch->capacity = capacity;
    }
    batch->is_captured = is_captured;
    batch->messages[batch->count++] = *message;
    return SHMCCL_OK;
}

/* ---- Messages from this rank to itself are plain copies ---- */

static size_t find_own(const struct gpu_batch *batch, int rank, size_t index, bool is_send)
{
    while (index < batch->count &&
           (batch->messages[index].peer != rank || batch->messages[index].is_send != is_send))
        index++;
    return index;
}

static shmccl_status copy_own_messages(const struct gpu_context *context, struct gpu_batch *batch,
                                       cudaStream_t stream)
{
    for (size_t sent = 0, received = 0;; sent++, received++) {
        sent = find_own(batch, context->team->rank, sent, true);
        received = find_own(batch, context->team->rank, received, false);
        if (larger(sent, received) == batch->count) {
            batch->unmatched = sent == received ? NULL : &batch->messages[smaller(sent, received)];
            return SHMCCL_OK;
        }
        const struct message *send = &batch->messages[sent];
        const struct message *receive = &batch->messages[received];
        if (send->count != receive->count || send->dtype != receive->dtype)
            return message_fail_mismatch(context->team, receive, send->count, send->dtype);
        for (uint64_t done = 0; done < send->bytes && send->buffer != receive->buffer;
             done += LONGEST_LOCAL_COPY)
            TRY(context_copy(context, receive->buffer + done, send->buffer + done,
                             smaller(send->bytes - done, LONGEST_LOCAL_COPY), stream));
    }
}

/* ---- The list has the other messages, by endpoint and then in the order of the calls ---- */

static int endpoint_number(const struct message *message)
{
    return message->peer * ROLE_COUNT + (message->is_send ? ROLE_SENDER : ROLE_RECEIVER);
}

static struct descriptor describe(const struct batch_layout *layout, const struct message *message)
{
    const struct connections *connections = layout->connections;
    const struct gpu_context *context = connections->context;
    struct call call = {.signature.kind = {COLLECTIVE_BROADCAST, .dtype = message->dtype},
                        .plan = layout->plan,
                        .bytes = message->bytes};
    const struct team *team = context->team;
    call.plan.format = plan_format_for_message(message->dtype, message->bytes, team->rank, message->peer,
                                               team->size, &context->fabric, &team->settings);
    return (struct descriptor){
        message->buffer, label_make(message->count, message->dtype),
        call_chunking(&call, &connections->schedules[ROLE_SENDER].schedule, connections->frame_bytes)};
}

static void lay_out(struct batch_layout *layout, const struct gpu_batch *batch)
{
    const struct team *team = layout->connections->context->team;
    struct kernel_sendrecv *launch = &layout->launch;
    int counts[ROLE_COUNT * GPU_RANKS] = {0};
    struct endpoint *endpoints[ROLE_COUNT * GPU_RANKS] = {0};
    for (size_t index = 0; index < batch->count; index++)
        counts[endpoint_number(&batch->messages[index])] += batch->messages[index].peer != team->rank;
    *launch = (struct kernel_sendrecv){0};
    layout->length = 0;
    for (int number = 0; number < ROLE_COUNT * team->size; layout->length += counts[number++]) {
        if (counts[number] == 0)
            continue;
        layout->numbers[launch->endpoint_count] = number;
        endpoints[number] = &launch->endpoints[launch->endpoint_count++];
        *endpoints[number] =
            connections_endpoint(layout->connections, number, layout->plan.route == ROUTE_STAGED);
        endpoints[number]->first = endpoints[number]->last = layout->length;
    }
    for (size_t index = 0; index < batch->count; index++) {
        struct endpoint *endpoint = endpoints[endpoint_number(&batch->messages[index])];
        if (!endpoint)
            continue;
        struct chunking chunking =
            (layout->list[endpoint->last++] = describe(layout, &batch->messages[index])).chunking;
        launch->channel_count = larger(launch->channel_count, chunking.channel_count);
        launch->largest_move = larger(launch->largest_move, smaller(chunking.chunk, chunking.longest));
    }
}

/* The kernel counts a captured batch, at each replay. */
static void count_messages(struct batch_layout *layout, const struct gpu_batch *batch, int rank)
{
    layout->launch.is_counted = batch->is_captured;
    for (size_t index = 0; index < batch->count && !batch->is_captured; index++) {
        const struct message *message = &batch->messages[index];
        if (message->peer != rank)
            job_profile_count(LANE_STREAM, message_count(message->is_send, message->bytes));
    }
}

/* ---- Streams ---- */

static bool starts_new_stream(const struct gpu_batch *batch, size_t index)
{
    return index == 0 || batch->messages[index].stream != batch->messages[index - 1].stream;
}

/* Makes the batch's own stream wait for each of the callers' streams, or each of those for it. */
static shmccl_status tie_streams(const struct call_order *order, const struct gpu_batch *batch,
                                 cudaStream_t own, bool is_fork)
{
    for (size_t index = 0; index < batch->count; index++) {
        cudaStream_t stream = batch->messages[index].stream;
        if (stream != own && starts_new_stream(batch, index))
            TRY(is_fork ? call_order_hand_over(order, stream, own)
                        : call_order_hand_over(order, own, stream));
    }
    return SHMCCL_OK;
}

static shmccl_status fork_off(struct gpu_sendrecv *sendrecv, const struct gpu_batch *batch,
                              bool is_last_of_group)
{
    struct call_order *order = &sendrecv->connections.context->order;
    cudaStream_t first = batch->messages[0].stream;
    sendrecv->current.stream = is_last_of_group     ? first
                               : batch->is_captured ? sendrecv->fork_in_graph
                                                    : sendrecv->connections.context->stream;
    TRY(call_order_begin(order, first, batch->is_captured));
    /* In a graph, the group's collectives wait for an event that this same capture must have recorded. */
    if (batch->is_captured && !is_last_of_group)
        TRY(call_order_end(order, first, true));
    return tie_streams(order, batch, sendrecv->current.stream, true);
}

static const struct sendrecv_transport *transport_of(const struct batch_layout *layout)
{
    static const struct sendrecv_transport *const transports[ROUTE_COUNT] = {
        [ROUTE_P2P] = &sendrecv_kernel_transport,
        [ROUTE_MAPPED] = &sendrecv_kernel_transport,
        [ROUTE_MEMCPY] = &sendrecv_copy_transport,
        [ROUTE_STAGED] = &sendrecv_staged_transport};
    return transports[layout->plan.route];
}

static shmccl_status join(struct gpu_sendrecv *sendrecv, const struct gpu_batch *batch)
{
    struct call_order *order = &sendrecv->connections.context->order;
    struct batch_layout *layout = &sendrecv->current;
    cudaStream_t first = batch->messages[0].stream;
    if (transport_of(layout)->end)
        TRY(transport_of(layout)->end(layout));
    TRY(tie_streams(order, batch, layout->stream, false));
    /* The group's collectives may have been enqueued meanwhile, and the next call must follow both. */
    if (layout->stream != first)
        TRY(call_order_begin(order, first, batch->is_captured));
    return call_order_end(order, first, batch->is_captured);
}

/* ---- The task ---- */

static shmccl_status take_turn(struct gpu_sendrecv *sendrecv, struct task *task, enum task_state *state)
{
    struct gpu_batch *batch = task->work;
    struct batch_layout *layout = &sendrecv->current;
    bool is_first_turn = !batch->executor;
    if (is_first_turn) {
        batch->executor = sendrecv;
        layout->plan = choose_plan(sendrecv->connections.context, batch->is_captured);
        TRY(fork_off(sendrecv, batch, task->next == NULL));
        TRY(copy_own_messages(sendrecv->connections.context, batch, layout->stream));
        lay_out(layout, batch);
        const struct team *team = sendrecv->connections.context->team;
        if (team->settings.report)
            count_messages(layout, batch, team->rank);
    }
    const struct sendrecv_transport *transport = transport_of(layout);
    void *self = transport == &sendrecv_kernel_transport ? (void *)&sendrecv->kernel : &sendrecv->on_host;
    return layout->length == 0 ? SHMCCL_OK
                               : (is_first_turn ? transport->begin : transport->advance)(self, layout, state);
}

static enum task_state advance(struct task *task)
{
    struct gpu_sendrecv *sendrecv = task->executor;
    const struct gpu_context *context = sendrecv->connections.context;
    const struct gpu_batch *batch = task->work;
    enum task_state state = TASK_ENDED;
    struct device_guard guard;
    shmccl_status status = team_status(context->team);
    if (status == SHMCCL_OK && (status = device_guard_enter(context->device, &guard)) == SHMCCL_OK) {
        status = take_turn(sendrecv, task, &state);
        device_guard_leave(&guard);
    }
    if (team_propagate(context->team, status) != SHMCCL_OK)
        return task_end(task, team_status(context->team));
    if (state == TASK_ENDED)
        return task_end(task, batch->unmatched ? message_refuse_unmatched(batch->unmatched) : SHMCCL_OK);
    task->awaited = counters_await_nothing(context);
    return state;
}

static void hold_streams(const struct task *task)
{
    const struct gpu_batch *batch = task->work;
    struct hold *hold = ((struct gpu_sendrecv *)task->executor)->connections.context->hold;
    for (size_t index = 0; index < batch->count; index++)
        if (starts_new_stream(batch, index))
            hold_stream(hold, batch->messages[index].stream, task);
}

void gpu_sendrecv_prepare(struct gpu_sendrecv *sendrecv, struct gpu_batch *batch, struct task *task)
{
    *task = (struct task){advance,  NULL,  hold_streams,
                          sendrecv, batch, .queue = sendrecv->connections.context->device + 1};
}

/* It joins after a failure too, since what is already enqueued still touches the caller's buffers. */
shmccl_status gpu_conclude_batch(void *work)
{
    struct gpu_batch *batch = work;
    shmccl_status status = SHMCCL_OK;
    if (batch->executor) {
        const struct gpu_context *context = batch->executor->connections.context;
        struct device_guard guard;
        status = device_guard_enter(context->device, &guard);
        if (status == SHMCCL_OK) {
            status = join(batch->executor, batch);
            device_guard_leave(&guard);
        }
        status = team_propagate(context->team, status);
    }
    free(batch->messages);
    return status;
}
