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

shmccl_status gpu_ship(struct shipment *shipment, const struct message *message, bool is_captured)
{
    if (shipment->count == MOST_STREAM_MESSAGES)
        return error_set(SHMCCL_ERR_UNSUPPORTED,
                         "a group takes at most %d stream sends and receives for each comm",
                         MOST_STREAM_MESSAGES);
    if (shipment->count > 0 && is_captured != shipment->is_captured)
        return error_set(SHMCCL_ERR_UNSUPPORTED, "a group's sends and receives on one comm run together, but "
                                                 "only some of their streams are being captured");
    if (shipment->count == shipment->capacity) {
        size_t capacity = larger(4, 2 * shipment->capacity);
        struct message *messages = reallocarray(shipment->messages, capacity, sizeof *messages);
        if (!messages)
            return error_system("cannot record a call in the group");
        shipment->messages = messages;
        shipment->capacity = capacity;
    }
    shipment->is_captured = is_captured;
    shipment->messages[shipment->count++] = *message;
    return SHMCCL_OK;
}

/* ---- Messages to oneself are plain copies ---- */

static size_t find_own(const struct gpu *gpu, const struct shipment *shipment, size_t index, bool is_send)
{
    while (index < shipment->count && (shipment->messages[index].peer != gpu->team->rank ||
                                       shipment->messages[index].is_send != is_send))
        index++;
    return index;
}

static shmccl_status copy_own(struct gpu *gpu, const struct message *send, const struct message *receive)
{
    if (send->count != receive->count || send->dtype != receive->dtype)
        return message_fail_mismatch(gpu->team, receive, send->count, send->dtype);
    for (uint64_t done = 0; done < send->bytes && send->buffer != receive->buffer; done += LONGEST_LOCAL_COPY)
        TRY(copier_copy_any(gpu, receive->buffer + done, send->buffer + done,
                            smaller(send->bytes - done, LONGEST_LOCAL_COPY), gpu->exchange.stream));
    return SHMCCL_OK;
}

static shmccl_status copy_all_own(struct gpu *gpu, struct shipment *shipment)
{
    for (size_t send = 0, receive = 0;; send++, receive++) {
        send = find_own(gpu, shipment, send, true);
        receive = find_own(gpu, shipment, receive, false);
        if (larger(send, receive) == shipment->count) {
            shipment->lonely = send == receive ? NULL : &shipment->messages[smaller(send, receive)];
            return SHMCCL_OK;
        }
        TRY(copy_own(gpu, &shipment->messages[send], &shipment->messages[receive]));
    }
}

/* ---- The list: the other messages, way by way, each way's in the order of the calls ---- */

static int number_of(const struct message *message)
{
    return message->peer * WAY_END_COUNT + (message->is_send ? WAY_SENDER : WAY_RECEIVER);
}

static struct cargo pack(const struct exchange *exchange, const struct message *message)
{
    struct call call = {.signature.kind.is.collective = COLLECTIVE_BROADCAST, .bytes = message->bytes};
    return (struct cargo){message->buffer, label_make(message->count, message->dtype),
                          call_pace(&call, &exchange->scripts[WAY_SENDER].schedule, &exchange->capacity)};
}

/* Returns its length. */
static int write_list(struct exchange *exchange, const struct shipment *shipment)
{
    const struct gpu *gpu = exchange->gpu;
    struct kernel_exchange *launch = &exchange->launch;
    int counts[WAY_END_COUNT * GPU_RANKS] = {0};
    struct way *ways[WAY_END_COUNT * GPU_RANKS] = {0};
    for (size_t index = 0; index < shipment->count; index++)
        counts[number_of(&shipment->messages[index])] += shipment->messages[index].peer != gpu->team->rank;
    int length = 0;
    for (int number = 0; number < WAY_END_COUNT * gpu->team->size; length += counts[number++]) {
        if (counts[number] == 0)
            continue;
        exchange->ends[launch->way_count] = number;
        ways[number] = &launch->ways[launch->way_count++];
        *ways[number] = exchange_way(gpu, number, gpu->fabric.is_staged);
        ways[number]->first = ways[number]->last = length;
    }
    for (size_t index = 0; index < shipment->count; index++) {
        struct way *way = ways[number_of(&shipment->messages[index])];
        if (!way)
            continue;
        struct cargo cargo = exchange->list[way->last++] = pack(exchange, &shipment->messages[index]);
        launch->channel_count = larger(launch->channel_count, cargo.pace.channel_count);
        launch->largest_move = larger(launch->largest_move, smaller(cargo.pace.chunk, cargo.pace.longest));
    }
    return length;
}

static shmccl_status upload_list(struct exchange *exchange, int length)
{
    struct kernel_exchange *launch = &exchange->launch;
    launch->long_list = length > PAGE_CARGOES ? (const struct cargo *)exchange->long_list : NULL;
    for (int page = 0; page * PAGE_CARGOES < length; page++) {
        memcpy(&launch->page, &exchange->list[page * PAGE_CARGOES], sizeof launch->page);
        if (launch->long_list)
            CUDA_TRY(kernel_launch_page(&launch->page, &exchange->long_list[page], exchange->stream));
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
static bool survey(const struct exchange *exchange, uint64_t *news)
{
    bool is_pending = false;
    *news = 0;
    for (int index = 0; index < exchange->launch.way_count; index++) {
        struct way way = exchange_way(exchange->gpu, exchange->ends[index], true);
        for (uint32_t channel = 0; channel < exchange->launch.channel_count; channel++) {
            is_pending |= load_acquire(&way.mine[channel].pending) != 0;
            *news += load_acquire(&way.theirs[channel].progress);
        }
    }
    return is_pending;
}

static shmccl_status launch_kernel(struct exchange *exchange, enum task_state *state)
{
    bool is_gated = exchange->launch.patience != ENDLESS_PATIENCE;
    if (is_gated)
        survey(exchange, &exchange->news);
    CUDA_TRY(kernel_launch_exchange(&exchange->launch, exchange->stream));
    exchange->launch.begins = false;
    *state = is_gated ? TASK_MOVED : TASK_ENDED;
    return SHMCCL_OK;
}

static shmccl_status launch_again_if_ready(struct exchange *exchange, enum task_state *state)
{
    bool is_idle;
    uint64_t news;
    TRY(cuda_poll_stream(exchange->stream, &is_idle));
    *state = is_idle && !survey(exchange, &news) ? TASK_ENDED : TASK_BLOCKED;
    return is_idle && *state == TASK_BLOCKED && news != exchange->news ? launch_kernel(exchange, state)
                                                                       : SHMCCL_OK;
}

/* ---- Streams ---- */

/* Makes the exchange's stream wait for each of the callers', or each of those for it. */
static shmccl_status tie_streams(const struct gpu *gpu, const struct shipment *shipment, bool is_fork)
{
    cudaStream_t own = gpu->exchange.stream;
    for (size_t index = 0; index < shipment->count; index++) {
        cudaStream_t stream = shipment->messages[index].stream;
        if (stream != own && (index == 0 || stream != shipment->messages[index - 1].stream))
            TRY(is_fork ? chain_hand_over(gpu, stream, own) : chain_hand_over(gpu, own, stream));
    }
    return SHMCCL_OK;
}

static shmccl_status fork_off(struct gpu *gpu, const struct shipment *shipment, bool is_last_of_group)
{
    struct exchange *exchange = &gpu->exchange;
    cudaStream_t first = shipment->messages[0].stream;
    exchange->stream =
        is_last_of_group
            ? first
            : exchange->streams[shipment->is_captured ? EXCHANGE_ASIDE_IN_GRAPH : EXCHANGE_ASIDE];
    TRY(chain_begin(gpu, first, shipment->is_captured));
    /* In a graph, the group's collectives follow a link of that same graph. */
    if (shipment->is_captured && !is_last_of_group)
        TRY(chain_end(gpu, first, true));
    return tie_streams(gpu, shipment, true);
}

static bool is_on_copy_engines(const struct gpu *gpu, const struct shipment *shipment)
{
    return gpu->exchange.is_on_copy_engines && !shipment->is_captured;
}

static shmccl_status join(struct gpu *gpu, const struct shipment *shipment)
{
    struct exchange *exchange = &gpu->exchange;
    cudaStream_t first = shipment->messages[0].stream;
    if (is_on_copy_engines(gpu, shipment))
        TRY(chain_hand_over(gpu, exchange->streams[EXCHANGE_DOWN], exchange->stream));
    TRY(tie_streams(gpu, shipment, false));
    /* The group's collectives may have lengthened the chain meanwhile. */
    if (exchange->stream != first)
        TRY(chain_begin(gpu, first, shipment->is_captured));
    TRY(chain_end(gpu, first, shipment->is_captured));
    /* The last copies are only sure to start if they are asked after. */
    bool is_idle;
    return is_on_copy_engines(gpu, shipment) ? cuda_poll_stream(first, &is_idle) : SHMCCL_OK;
}

/* ---- The task ---- */

static shmccl_status begin(struct gpu *gpu, struct task *task, enum task_state *state)
{
    struct exchange *exchange = &gpu->exchange;
    struct shipment *shipment = task->work;
    shipment->gpu = gpu;
    TRY(fork_off(gpu, shipment, task->next == NULL));
    TRY(copy_all_own(gpu, shipment));
    exchange->launch = (struct kernel_exchange){.self = gpu->self,
                                                .frame_bytes = exchange->capacity.frame_bytes,
                                                .patience = choose_patience(gpu, shipment->is_captured),
                                                .begins = true};
    memcpy(exchange->launch.scripts, exchange->scripts, sizeof exchange->scripts);
    int length = write_list(exchange, shipment);
    *state = length > 0 ? TASK_MOVED : TASK_ENDED;
    if (length == 0)
        return SHMCCL_OK;
    if (is_on_copy_engines(gpu, shipment))
        return exchange_copies_begin(exchange);
    TRY(upload_list(exchange, length));
    return launch_kernel(exchange, state);
}

static shmccl_status take_step(struct gpu *gpu, struct task *task, enum task_state *state)
{
    const struct shipment *shipment = task->work;
    struct visit visit;
    TRY(team_status(gpu->team));
    TRY(cuda_enter(gpu->device, &visit));
    shmccl_status status = !shipment->gpu ? begin(gpu, task, state)
                           : is_on_copy_engines(gpu, shipment)
                               ? exchange_copies_advance(&gpu->exchange, state)
                               : launch_again_if_ready(&gpu->exchange, state);
    cuda_leave(&visit);
    return status;
}

static enum task_state advance(struct task *task)
{
    struct gpu *gpu = ((struct exchange *)task->executor)->gpu;
    const struct shipment *shipment = task->work;
    enum task_state state = TASK_ENDED;
    if (team_spread(gpu->team, take_step(gpu, task, &state)) != SHMCCL_OK)
        return task_end(task, team_status(gpu->team));
    if (state == TASK_ENDED)
        return task_end(task, shipment->lonely ? message_refuse_lonely(shipment->lonely) : SHMCCL_OK);
    gate_nap(gpu, task);
    return state;
}

static void hold_streams(const struct task *task)
{
    const struct shipment *shipment = task->work;
    for (size_t index = 0; index < shipment->count; index++)
        if (index == 0 || shipment->messages[index].stream != shipment->messages[index - 1].stream)
            hold_stream_of_task(((struct exchange *)task->executor)->gpu, task,
                                shipment->messages[index].stream);
}

void gpu_prepare_shipment(struct gpu *gpu, struct shipment *shipment, struct task *task)
{
    *task = (struct task){.advance = advance,
                          .hold_streams = hold_streams,
                          .executor = &gpu->exchange,
                          .work = shipment,
                          .queue = gpu->device + 1};
}

/* After a failure too: what is already enqueued still touches the caller's buffers. */
static shmccl_status join_on_device(struct gpu *gpu, const struct shipment *shipment)
{
    struct visit visit;
    TRY(cuda_enter(gpu->device, &visit));
    shmccl_status status = join(gpu, shipment);
    cuda_leave(&visit);
    return status;
}

shmccl_status gpu_conclude_shipment(void *work)
{
    struct shipment *shipment = work;
    struct gpu *gpu = shipment->gpu;
    shmccl_status status = gpu ? team_spread(gpu->team, join_on_device(gpu, shipment)) : SHMCCL_OK;
    free(shipment->messages);
    return status;
}
