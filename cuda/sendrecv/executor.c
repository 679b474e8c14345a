/*
 * Puts an exchange on its streams. One launch runs it all, unless it is gated: then the kernel returns when
 * it would have to wait, and the host launches it again once a peer has moved.
 *
 * A peer may need this rank's messages and its collectives in either order. So where the group has other
 * work, the exchange forks off to a stream of its own before that is enqueued, and joins after it.
 */
#include "cuda/runtime/context.h"

#include <stdlib.h>
#include <string.h>

/* On a card that drives a display: enough to ride out a peer that is a few pieces behind. */
#define WATCHDOG_PATIENCE 256
#define LONGEST_LOCAL_COPY (1024 * MIB)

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

/* ---- Messages to oneself are plain copies ---- */

static size_t find_own(const struct gpu *gpu, const struct gpu_batch *batch, size_t index, bool is_send)
{
    while (index < batch->count &&
           (batch->messages[index].peer != gpu->team->rank || batch->messages[index].is_send != is_send))
        index++;
    return index;
}

static shmccl_status copy_own(struct gpu *gpu, const struct message *send, const struct message *receive)
{
    if (send->count != receive->count || send->dtype != receive->dtype)
        return message_fail_mismatch(gpu->team, receive, send->count, send->dtype);
    for (uint64_t done = 0; done < send->bytes && send->buffer != receive->buffer; done += LONGEST_LOCAL_COPY)
        TRY(copier_copy_any(gpu, receive->buffer + done, send->buffer + done,
                            smaller(send->bytes - done, LONGEST_LOCAL_COPY), gpu->sendrecv.stream));
    return SHMCCL_OK;
}

static shmccl_status copy_all_own(struct gpu *gpu, struct gpu_batch *batch)
{
    for (size_t send = 0, receive = 0;; send++, receive++) {
        send = find_own(gpu, batch, send, true);
        receive = find_own(gpu, batch, receive, false);
        if (larger(send, receive) == batch->count) {
            batch->unmatched = send == receive ? NULL : &batch->messages[smaller(send, receive)];
            return SHMCCL_OK;
        }
        TRY(copy_own(gpu, &batch->messages[send], &batch->messages[receive]));
    }
}

/* ---- The list: the other messages, way by way, each way's in the order of the calls ---- */

static int number_of(const struct message *message)
{
    return message->peer * ROLE_COUNT + (message->is_send ? ROLE_SENDER : ROLE_RECEIVER);
}

static struct descriptor pack(const struct sendrecv *sendrecv, const struct message *message)
{
    struct call call = {.signature.kind.is.collective = COLLECTIVE_BROADCAST, .bytes = message->bytes};
    return (struct descriptor){
        message->buffer, label_make(message->count, message->dtype),
        call_chunking(&call, &sendrecv->scripts[ROLE_SENDER].schedule, &sendrecv->capacity)};
}

/* Returns its length. */
static int write_list(struct sendrecv *sendrecv, const struct gpu_batch *batch)
{
    const struct gpu *gpu = sendrecv->gpu;
    struct kernel_sendrecv *launch = &sendrecv->launch;
    int counts[ROLE_COUNT * GPU_RANKS] = {0};
    struct endpoint *endpoints[ROLE_COUNT * GPU_RANKS] = {0};
    for (size_t index = 0; index < batch->count; index++)
        counts[number_of(&batch->messages[index])] += batch->messages[index].peer != gpu->team->rank;
    int length = 0;
    for (int number = 0; number < ROLE_COUNT * gpu->team->size; length += counts[number++]) {
        if (counts[number] == 0)
            continue;
        sendrecv->ends[launch->endpoint_count] = number;
        endpoints[number] = &launch->endpoints[launch->endpoint_count++];
        *endpoints[number] = sendrecv_endpoint(gpu, number, gpu->fabric.is_staged);
        endpoints[number]->first = endpoints[number]->last = length;
    }
    for (size_t index = 0; index < batch->count; index++) {
        struct endpoint *endpoint = endpoints[number_of(&batch->messages[index])];
        if (!endpoint)
            continue;
        struct descriptor descriptor = sendrecv->list[endpoint->last++] =
            pack(sendrecv, &batch->messages[index]);
        launch->channel_count = larger(launch->channel_count, descriptor.chunking.channel_count);
        launch->largest_move =
            larger(launch->largest_move, smaller(descriptor.chunking.chunk, descriptor.chunking.longest));
    }
    return length;
}

static shmccl_status upload_list(struct sendrecv *sendrecv, int length)
{
    struct kernel_sendrecv *launch = &sendrecv->launch;
    launch->long_list = length > PAGE_DESCRIPTORS ? (const struct descriptor *)sendrecv->long_list : NULL;
    for (int page = 0; page * PAGE_DESCRIPTORS < length; page++) {
        memcpy(&launch->page, &sendrecv->list[page * PAGE_DESCRIPTORS], sizeof launch->page);
        if (launch->long_list)
            CUDA_TRY(kernel_launch_page(&launch->page, &sendrecv->long_list[page], sendrecv->stream));
    }
    return SHMCCL_OK;
}

/* ---- Kernels ---- */

static uint32_t choose_patience(const struct gpu *gpu, bool is_captured)
{
    if (is_captured)
        return ENDLESS_PATIENCE;
    if (gpu->is_gated)
        return 0;
    bool has_watchdog = gpu->any_has_watchdog && gpu->cards[gpu->team->rank].has_watchdog;
    return has_watchdog ? WATCHDOG_PATIENCE : ENDLESS_PATIENCE;
}

/* Tells whether any way has a message in hand. `news` changes whenever one of their peers moves. */
static bool survey(const struct sendrecv *sendrecv, uint64_t *news)
{
    bool is_pending = false;
    *news = 0;
    for (int index = 0; index < sendrecv->launch.endpoint_count; index++) {
        struct endpoint endpoint = sendrecv_endpoint(sendrecv->gpu, sendrecv->ends[index], true);
        for (uint32_t channel = 0; channel < sendrecv->launch.channel_count; channel++) {
            is_pending |= load_acquire(&endpoint.mine[channel].pending) != 0;
            *news += load_acquire(&endpoint.theirs[channel].progress);
        }
    }
    return is_pending;
}

static shmccl_status launch_kernel(struct sendrecv *sendrecv, enum task_state *state)
{
    bool is_gated = sendrecv->launch.patience != ENDLESS_PATIENCE;
    if (is_gated)
        survey(sendrecv, &sendrecv->news);
    CUDA_TRY(kernel_launch_sendrecv(&sendrecv->launch, sendrecv->stream));
    sendrecv->launch.begins = false;
    *state = is_gated ? TASK_MOVED : TASK_ENDED;
    return SHMCCL_OK;
}

static shmccl_status launch_again_if_ready(struct sendrecv *sendrecv, enum task_state *state)
{
    bool is_idle;
    uint64_t news;
    TRY(cuda_poll_stream(sendrecv->stream, &is_idle));
    *state = is_idle && !survey(sendrecv, &news) ? TASK_ENDED : TASK_BLOCKED;
    return is_idle && *state == TASK_BLOCKED && news != sendrecv->news ? launch_kernel(sendrecv, state)
                                                                       : SHMCCL_OK;
}

/* ---- Streams ---- */

/* Makes the exchange's stream wait for each of the callers', or each of those for it. */
static shmccl_status tie_streams(const struct gpu *gpu, const struct gpu_batch *batch, bool is_fork)
{
    cudaStream_t own = gpu->sendrecv.stream;
    for (size_t index = 0; index < batch->count; index++) {
        cudaStream_t stream = batch->messages[index].stream;
        if (stream != own && (index == 0 || stream != batch->messages[index - 1].stream))
            TRY(is_fork ? chain_hand_over(gpu, stream, own) : chain_hand_over(gpu, own, stream));
    }
    return SHMCCL_OK;
}

static shmccl_status fork_off(struct gpu *gpu, const struct gpu_batch *batch, bool is_last_of_group)
{
    struct sendrecv *sendrecv = &gpu->sendrecv;
    cudaStream_t first = batch->messages[0].stream;
    sendrecv->stream = is_last_of_group
                           ? first
                           : sendrecv->streams[batch->is_captured ? SENDRECV_ASIDE_IN_GRAPH : SENDRECV_ASIDE];
    TRY(chain_begin(gpu, first, batch->is_captured));
    /* In a graph, the group's collectives follow a link of that same graph. */
    if (batch->is_captured && !is_last_of_group)
        TRY(chain_end(gpu, first, true));
    return tie_streams(gpu, batch, true);
}

static bool is_on_copy_engines(const struct gpu *gpu, const struct gpu_batch *batch)
{
    return gpu->sendrecv.is_on_copy_engines && !batch->is_captured;
}

static shmccl_status join(struct gpu *gpu, const struct gpu_batch *batch)
{
    struct sendrecv *sendrecv = &gpu->sendrecv;
    cudaStream_t first = batch->messages[0].stream;
    if (is_on_copy_engines(gpu, batch))
        TRY(chain_hand_over(gpu, sendrecv->streams[SENDRECV_DOWN], sendrecv->stream));
    TRY(tie_streams(gpu, batch, false));
    /* The group's collectives may have lengthened the chain meanwhile. */
    if (sendrecv->stream != first)
        TRY(chain_begin(gpu, first, batch->is_captured));
    TRY(chain_end(gpu, first, batch->is_captured));
    /* The last copies are only sure to start if they are asked after. */
    bool is_idle;
    return is_on_copy_engines(gpu, batch) ? cuda_poll_stream(first, &is_idle) : SHMCCL_OK;
}

/* ---- The task ---- */

static shmccl_status begin(struct gpu *gpu, struct task *task, enum task_state *state)
{
    struct sendrecv *sendrecv = &gpu->sendrecv;
    struct gpu_batch *batch = task->work;
    batch->gpu = gpu;
    TRY(fork_off(gpu, batch, task->next == NULL));
    TRY(copy_all_own(gpu, batch));
    sendrecv->launch = (struct kernel_sendrecv){.self = gpu->self,
                                                .frame_bytes = sendrecv->capacity.frame_bytes,
                                                .patience = choose_patience(gpu, batch->is_captured),
                                                .begins = true};
    memcpy(sendrecv->launch.scripts, sendrecv->scripts, sizeof sendrecv->scripts);
    int length = write_list(sendrecv, batch);
    *state = length > 0 ? TASK_MOVED : TASK_ENDED;
    if (length == 0)
        return SHMCCL_OK;
    if (is_on_copy_engines(gpu, batch))
        return sendrecv_copies_begin(sendrecv);
    TRY(upload_list(sendrecv, length));
    return launch_kernel(sendrecv, state);
}

static shmccl_status take_step(struct gpu *gpu, struct task *task, enum task_state *state)
{
    const struct gpu_batch *batch = task->work;
    struct device_guard guard;
    TRY(team_status(gpu->team));
    TRY(device_guard_enter(gpu->device, &guard));
    shmccl_status status = !batch->gpu                      ? begin(gpu, task, state)
                           : is_on_copy_engines(gpu, batch) ? sendrecv_copies_advance(&gpu->sendrecv, state)
                                                            : launch_again_if_ready(&gpu->sendrecv, state);
    device_guard_leave(&guard);
    return status;
}

static enum task_state advance(struct task *task)
{
    struct gpu *gpu = ((struct sendrecv *)task->executor)->gpu;
    const struct gpu_batch *batch = task->work;
    enum task_state state = TASK_ENDED;
    if (team_propagate(gpu->team, take_step(gpu, task, &state)) != SHMCCL_OK)
        return task_end(task, team_status(gpu->team));
    if (state == TASK_ENDED)
        return task_end(task, batch->unmatched ? message_refuse_unmatched(batch->unmatched) : SHMCCL_OK);
    gate_nap(gpu, task);
    return state;
}

static void hold_streams(const struct task *task)
{
    const struct gpu_batch *batch = task->work;
    for (size_t index = 0; index < batch->count; index++)
        if (index == 0 || batch->messages[index].stream != batch->messages[index - 1].stream)
            hold_stream_of_task(((struct sendrecv *)task->executor)->gpu, task,
                                batch->messages[index].stream);
}

void gpu_prepare_batch(struct gpu *gpu, struct gpu_batch *batch, struct task *task)
{
    *task = (struct task){.advance = advance,
                          .hold_streams = hold_streams,
                          .executor = &gpu->sendrecv,
                          .work = batch,
                          .queue = gpu->device + 1};
}

/* After a failure too: what is already enqueued still touches the caller's buffers. */
static shmccl_status join_on_device(struct gpu *gpu, const struct gpu_batch *batch)
{
    struct device_guard guard;
    TRY(device_guard_enter(gpu->device, &guard));
    shmccl_status status = join(gpu, batch);
    device_guard_leave(&guard);
    return status;
}

shmccl_status gpu_conclude_batch(void *work)
{
    struct gpu_batch *batch = work;
    struct gpu *gpu = batch->gpu;
    shmccl_status status = gpu ? team_propagate(gpu->team, join_on_device(gpu, batch)) : SHMCCL_OK;
    free(batch->messages);
    return status;
}
