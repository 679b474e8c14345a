#include "cuda/sendrecv/connections.h"

#include "monitor/message.h"

#include <string.h>

/* ---- Each rank has its control lines in the staging memory, and then the host's copy of its states ---- */

static size_t lines_bytes(int size)
{
    return sizeof(struct endpoint_line) * CHANNEL_COUNT * ROLE_COUNT * size;
}

static size_t states_bytes(int size)
{
    return sizeof(struct endpoint_state) * CHANNEL_COUNT * ROLE_COUNT * size;
}

size_t connections_control_bytes(int size)
{
    return size * (lines_bytes(size) + states_bytes(size));
}

static struct endpoint_line *lines_of(const struct gpu_context *context, char *region, int rank, int number)
{
    int size = context->team->size;
    char *first = region + context->staging.sendrecv_offset + rank * (lines_bytes(size) + states_bytes(size));
    return (struct endpoint_line *)first + number * CHANNEL_COUNT;
}

static struct endpoint_state *host_states(const struct gpu_context *context)
{
    char *lines = (char *)lines_of(context, context->staging.host, context->team->rank, 0);
    return (struct endpoint_state *)(lines + lines_bytes(context->team->size));
}

/* With P2P the slots follow the collectives' in the receiver's inbox. Else they end the sender's outboxes. */
struct endpoint connections_endpoint(const struct connections *connections, int number, bool is_for_host)
{
    const struct gpu_context *context = connections->context;
    const struct staging *staging = &context->staging;
    const struct kernel_p2p *p2p = &context->p2p;
    int rank = context->team->rank;
    int peer = number / ROLE_COUNT;
    bool is_sender = number % ROLE_COUNT == ROLE_SENDER;
    char *region = is_for_host ? staging->host : staging->device;
    struct endpoint endpoint = {
        .mine = lines_of(context, region, rank, number),
        .theirs =
            lines_of(context, region, peer, rank * ROLE_COUNT + (is_sender ? ROLE_RECEIVER : ROLE_SENDER)),
        .states = (is_for_host ? host_states(context) : connections->states) + number * CHANNEL_COUNT,
        .slots = region + staging->outbox_offset + ((is_sender ? rank : peer) + 1) * staging->rank_bytes -
                 ((is_sender ? peer : rank) + 1) * connection_bytes(context),
        .role = number % ROLE_COUNT};
    if (connections->uses_p2p && slot_place(&p2p->inboxes, peer) == PLACE_INBOX) {
        endpoint.slots =
            (is_sender ? p2p->inboxes.remote : p2p->inboxes.local)[peer] + kernel_outbox_bytes(staging);
        endpoint.flags = (is_sender ? p2p->remote_flags : p2p->local_flags)[peer] + P2P_FLAGS_BYTES;
    }
    return endpoint;
}

shmccl_status connections_copy_states(const struct connections *connections, enum cudaMemcpyKind direction,
                                      cudaStream_t stream)
{
    void *host = host_states(connections->context);
    int size = connections->context->team->size;
    bool is_to_host = direction == cudaMemcpyDeviceToHost;
    return CUDA_CHECK(cudaMemcpyAsync(is_to_host ? host : connections->states,
                                      is_to_host ? connections->states : host, states_bytes(size), direction,
                                      stream));
}

/* ---- Opening ---- */

static shmccl_status build_schedule(enum role role, struct endpoint_schedule *copy)
{
    struct call_kind kind = {COLLECTIVE_BROADCAST, .root = ROLE_SENDER, .algorithm = ALGORITHM_DIRECT};
    struct schedule_table table = {0};
    shmccl_status status = schedule_table_build(role, ROLE_COUNT, NULL, &table);
    if (status == SHMCCL_OK) {
        struct schedule *schedule = memcpy(&copy->schedule, schedule_find(&table, kind), sizeof *schedule);
        schedule->steps = memcpy(copy->steps, schedule->steps, schedule->step_count * sizeof *copy->steps);
        schedule->operands =
            memcpy(copy->operands, schedule->operands, schedule->operand_count * sizeof *copy->operands);
    }
    schedule_table_free(&table);
    return status;
}

shmccl_status connections_open(struct connections *connections, const struct plan *plan, cudaStream_t stream)
{
    const struct gpu_context *context = connections->context;
    int size = context->team->size;
    connections->uses_p2p = plan->route == ROUTE_P2P;
    connections->frame_bytes = connection_bytes(context) / FRAME_COUNT / plan->chunks.channel_count;
    for (int role = 0; role < ROLE_COUNT; role++)
        TRY(build_schedule(role, &connections->schedules[role]));
    struct endpoint_line *lines = lines_of(context, context->staging.host, context->team->rank, 0);
    for (int index = 0; index < size * ROLE_COUNT * CHANNEL_COUNT; index++) {
        atomic_store(&lines[index].progress, FIRST_BASE);
        host_states(context)[index].channel.base = FIRST_BASE;
    }
    if (plan->route == ROUTE_STAGED)
        return SHMCCL_OK;
    CUDA_TRY(context_allocate(connections->context, (void **)&connections->states, states_bytes(size)));
    TRY(connections_copy_states(connections, cudaMemcpyHostToDevice, stream));
    return CUDA_CHECK(cudaStreamSynchronize(stream));
}

/* ---- The monitor ---- */

/* A channel that has a message under way. */
struct pending {
    struct message message;
    uint64_t mismatched_label; /* what came instead of the receiver's own, or 0 */
    bool peer_has_begun;
    bool peer_has_ended;
};

/*
 * An endpoint changes its label before it releases the progress that ends a message. So the label read here
 * is that of the message at this progress, or of a later one. `sum` changes whenever any channel makes
 * progress.
 */
static bool find_pending(const struct gpu_context *context, int number, int channel, uint64_t *sum,
                         struct pending *pending)
{
    int rank = context->team->rank;
    int peer = number / ROLE_COUNT;
    bool is_sender = number % ROLE_COUNT == ROLE_SENDER;
    char *region = context->staging.host;
    struct endpoint_line *mine = lines_of(context, region, rank, number) + channel;
    struct endpoint_line *theirs =
        lines_of(context, region, peer, rank * ROLE_COUNT + (is_sender ? ROLE_RECEIVER : ROLE_SENDER)) +
        channel;
    /* A shorter message than expected skips some channels, where the next message may be taken for it. */
    uint64_t expected = channel == 0 ? load_relaxed(&mine->expected) : 0;
    uint64_t progress = load_acquire(&mine->progress);
    uint64_t label = expected ? expected : load_acquire(&mine->pending);
    *sum += progress;
    if (!label)
        return false;
    *pending = (struct pending){.message = {is_sender, peer, .dtype = label_dtype(label), label_count(label)},
                                .mismatched_label = expected ? load_relaxed(&mine->found) : 0,
                                .peer_has_begun = load_acquire(&theirs->pending) != 0,
                                .peer_has_ended =
                                    counter_reached(load_acquire(&theirs->progress),
                                                    round_down(progress, CALL_POSITIONS) + CALL_POSITIONS)};
    return true;
}

bool connections_inspect(struct connections *connections)
{
    struct team *team = connections->context->team;
    uint64_t gone = team_find_gone(team);
    uint64_t sum = 0;
    struct pending slowest = {.message.peer = -1};
    for (int index = 0; index < team->size * ROLE_COUNT * CHANNEL_COUNT; index++) {
        struct pending pending;
        if (!find_pending(connections->context, index / CHANNEL_COUNT, index % CHANNEL_COUNT, &sum, &pending))
            continue;
        const struct message *message = &pending.message;
        if (pending.mismatched_label)
            message_fail_mismatch(team, message, label_count(pending.mismatched_label),
                                  label_dtype(pending.mismatched_label));
        else if ((gone & rank_bit(message->peer)) && !pending.peer_has_ended)
            team_fail_lost(team, rank_bit(message->peer), message_activity(team, message).text);
        else if (slowest.message.peer < 0 || (slowest.peer_has_begun && !pending.peer_has_begun))
            slowest = pending;
    }
    if (sum != connections->last_sum || slowest.message.peer < 0)
        stall_reset(&connections->stall);
    connections->last_sum = sum;
    if (slowest.message.peer < 0)
        return false;
    uint64_t peer = rank_bit(slowest.message.peer);
    stall_look(&connections->stall, team, message_describe(&slowest.message).text,
               slowest.peer_has_begun ? 0 : peer, slowest.peer_has_begun ? peer : 0);
    return true;
}

void connections_sample(const struct connections *connections, struct sample *sample)
{
    uint64_t sum = 0;
    for (int index = 0; index < connections->context->team->size * ROLE_COUNT * CHANNEL_COUNT; index++) {
        struct pending pending;
        if (!find_pending(connections->context, index / CHANNEL_COUNT, index % CHANNEL_COUNT, &sum, &pending))
            continue;
        const struct message *message = &pending.message;
        int row = message_row(message->is_send, message->count * dtype_size(message->dtype));
        bool is_moving = pending.peer_has_begun || pending.peer_has_ended;
        sample_add(sample, (struct sampled_row){profile_row(LANE_STREAM, row),
                                                .missing = is_moving ? 0 : rank_bit(message->peer)});
    }
}
