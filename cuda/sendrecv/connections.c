/* Where the ways of stream messages lie, and the monitor's watch over them. */
#include "cuda/runtime/context.h"
#include "cuda/runtime/deferred_free.h"

#include <string.h>

/* ---- The board has each rank's lines, and then its copy of its states ---- */

static size_t lines_bytes(int size)
{
    return sizeof(struct endpoint_line) * CHANNEL_COUNT * ROLE_COUNT * size;
}

size_t sendrecv_states_bytes(int size)
{
    return sizeof(struct endpoint_state) * CHANNEL_COUNT * ROLE_COUNT * size;
}

size_t sendrecv_board_bytes(int size)
{
    return size * (lines_bytes(size) + sendrecv_states_bytes(size));
}

static struct endpoint_line *lines_of(const struct gpu *gpu, char *region, int rank, int number)
{
    char *board =
        region + gpu->staging.board_offset + rank * (sendrecv_board_bytes(gpu->team->size) / gpu->team->size);
    return (struct endpoint_line *)board + number * CHANNEL_COUNT;
}

struct endpoint_state *sendrecv_host_states(const struct gpu *gpu)
{
    char *lines = (char *)lines_of(gpu, gpu->staging.pinned.host, gpu->team->rank, 0);
    return (struct endpoint_state *)(lines + lines_bytes(gpu->team->size));
}

static bool takes_p2p(const struct gpu *gpu, int peer)
{
    enum route forced = gpu->team->settings.route;
    return gpu_has_p2p(gpu, peer) && !gpu->sendrecv.is_on_copy_engines &&
           (forced == ROUTE_AUTO || forced == ROUTE_P2P || fabric_has_dropped(&gpu->fabric, forced));
}

static char *flags_of(const struct gpu *gpu, int peer, enum role end)
{
    const struct kernel_route *p2p = &gpu->routes[ROUTE_P2P];
    return takes_p2p(gpu, peer)
               ? (end == ROLE_SENDER ? p2p->flags_to : p2p->flags_from)[peer] + P2P_FLAGS_BYTES
               : NULL;
}

/* With P2P they follow the collectives' slots in the receiver's inbox. Else they end the sender's outboxes.
 */
static char *slots_of(const struct gpu *gpu, char *region, int peer, enum role end)
{
    const struct team *team = gpu->team;
    const struct kernel_route *p2p = &gpu->routes[ROUTE_P2P];
    if (takes_p2p(gpu, peer))
        return (end == ROLE_SENDER ? p2p->to[peer] : (char *)p2p->from[peer]) + kernel_outbox_bytes(gpu);
    int sender = end == ROLE_SENDER ? team->rank : peer;
    int receiver = end == ROLE_SENDER ? peer : team->rank;
    return region + gpu->staging.outbox_offset + (sender + 1) * gpu->staging.rank_bytes -
           (receiver + 1) * endpoint_bytes(gpu);
}

struct endpoint sendrecv_endpoint(const struct gpu *gpu, int number, bool is_for_host)
{
    int peer = number / ROLE_COUNT;
    enum role end = number % ROLE_COUNT;
    char *region = is_for_host ? gpu->staging.pinned.host : gpu->staging.pinned.device;
    struct endpoint_state *states = is_for_host ? sendrecv_host_states(gpu) : gpu->sendrecv.states;
    return (struct endpoint){.mine = lines_of(gpu, region, gpu->team->rank, number),
                             .theirs = lines_of(gpu, region, peer, gpu->team->rank * ROLE_COUNT + !end),
                             .states = states + number * CHANNEL_COUNT,
                             .slots = slots_of(gpu, region, peer, end),
                             .flags = flags_of(gpu, peer, end),
                             .end = end};
}

/* ---- Opening and closing ---- */

static shmccl_status write_script(enum role end, struct endpoint_script *script)
{
    union call_kind kind = {.is = {COLLECTIVE_BROADCAST, .root = ROLE_SENDER, .algorithm = ALGORITHM_DIRECT}};
    struct schedule_table schedules = {0};
    shmccl_status status = schedule_table_build(end, ROLE_COUNT, NULL, &schedules);
    if (status == SHMCCL_OK) {
        script->schedule = *schedule_find(&schedules, kind);
        memcpy(script->steps, script->schedule.steps, script->schedule.step_count * sizeof *script->steps);
        memcpy(script->links, script->schedule.links, script->schedule.link_count * sizeof *script->links);
        script->schedule.steps = script->steps;
        script->schedule.links = script->links;
    }
    schedule_table_free(&schedules);
    return status;
}

/* A copy costs a few runtime calls whatever its size, so there one channel has all of a way's slots. */
static struct capacity choose_capacity(const struct gpu *gpu)
{
    struct capacity capacity = gpu->sendrecv.is_on_copy_engines ? gpu->staging.copy : gpu->staging.kernel;
    capacity.frame_bytes = endpoint_bytes(gpu) / FRAME_COUNT / capacity.channel_count;
    return capacity;
}

shmccl_status sendrecv_open(struct gpu *gpu)
{
    struct sendrecv *sendrecv = &gpu->sendrecv;
    int size = gpu->team->size;
    sendrecv->gpu = gpu;
    sendrecv->is_on_copy_engines =
        gpu->fabric.is_staged || fabric_has_dropped(&gpu->fabric, ROUTE_MAPPED) ||
        (gpu->team->settings.route == ROUTE_MEMCPY && !fabric_has_dropped(&gpu->fabric, ROUTE_MEMCPY));
    sendrecv->capacity = choose_capacity(gpu);
    for (int end = 0; end < ROLE_COUNT; end++)
        TRY(write_script(end, &sendrecv->scripts[end]));

    struct endpoint_line *lines = lines_of(gpu, gpu->staging.pinned.host, gpu->team->rank, 0);
    struct endpoint_state *states = sendrecv_host_states(gpu);
    for (int index = 0; index < size * ROLE_COUNT * CHANNEL_COUNT; index++) {
        atomic_store(&lines[index].progress, FIRST_BASE);
        states[index].channel.base = FIRST_BASE;
    }
    for (int stream = 0; stream < SENDRECV_STREAM_COUNT; stream++)
        TRY(cuda_create_priority_stream(&sendrecv->streams[stream]));
    if (gpu->fabric.is_staged)
        return SHMCCL_OK;
    cudaStream_t stream = sendrecv->streams[SENDRECV_ASIDE];
    CUDA_TRY(cudaMalloc((void **)&sendrecv->long_list, MOST_PAGES * sizeof *sendrecv->long_list));
    CUDA_TRY(cudaMalloc((void **)&sendrecv->states, sendrecv_states_bytes(size)));
    CUDA_TRY(cudaMemcpyAsync(sendrecv->states, states, sendrecv_states_bytes(size), cudaMemcpyHostToDevice,
                             stream));
    return CUDA_CHECK(cudaStreamSynchronize(stream));
}

void sendrecv_close(struct gpu *gpu)
{
    struct sendrecv *sendrecv = &gpu->sendrecv;
    for (int stream = 0; stream < SENDRECV_STREAM_COUNT && sendrecv->streams[stream]; stream++)
        cudaStreamDestroy(sendrecv->streams[stream]);
    deferred_free_device(sendrecv->long_list);
    deferred_free_device(sendrecv->states);
}

/* ---- The monitor ---- */

/* A channel with a message in hand. */
struct sighting {
    struct message message;
    uint64_t rejection;
    bool peer_has_begun;
    bool peer_has_ended;
};

/*
 * An end changes its label before it releases the progress that ends a message. So the label read here is
 * that of the message at this progress, or of a later one.
 */
static bool sight(const struct gpu *gpu, int number, int channel, uint64_t *sum, struct sighting *sighting)
{
    int peer = number / ROLE_COUNT;
    enum role end = number % ROLE_COUNT;
    char *region = gpu->staging.pinned.host;
    struct endpoint_line *mine = lines_of(gpu, region, gpu->team->rank, number) + channel;
    struct endpoint_line *theirs = lines_of(gpu, region, peer, gpu->team->rank * ROLE_COUNT + !end) + channel;
    /* A shorter message than expected leaves out some channels, where the next may be taken for it. */
    uint64_t expected = channel == 0 ? load_relaxed(&mine->expected) : 0;
    uint64_t progress = load_acquire(&mine->progress);
    uint64_t label = expected ? expected : load_acquire(&mine->pending);
    *sum += progress;
    if (!label)
        return false;
    *sighting = (struct sighting){
        .message = {end == ROLE_SENDER, peer, .dtype = label_dtype(label), label_count(label)},
        .rejection = expected ? load_relaxed(&mine->found) : 0,
        .peer_has_begun = load_acquire(&theirs->pending) != 0,
        .peer_has_ended = counter_reached(load_acquire(&theirs->progress),
                                          round_down(progress, CALL_POSITIONS) + CALL_POSITIONS)};
    return true;
}

void sendrecv_inspect(struct gpu *gpu)
{
    struct team *team = gpu->team;
    struct sendrecv *sendrecv = &gpu->sendrecv;
    uint64_t gone = team_find_gone(team);
    uint64_t sum = 0;
    struct sighting slowest = {.message.peer = -1};
    for (int index = 0; index < team->size * ROLE_COUNT * CHANNEL_COUNT; index++) {
        struct sighting sighting;
        if (!sight(gpu, index / CHANNEL_COUNT, index % CHANNEL_COUNT, &sum, &sighting))
            continue;
        const struct message *message = &sighting.message;
        if (sighting.rejection)
            message_fail_mismatch(team, message, label_count(sighting.rejection),
                                  label_dtype(sighting.rejection));
        else if ((gone & rank_bit(message->peer)) && !sighting.peer_has_ended)
            team_fail_lost(team, rank_bit(message->peer), message_activity(team, message).text);
        else if (slowest.message.peer < 0 || (slowest.peer_has_begun && !sighting.peer_has_begun))
            slowest = sighting;
    }
    if (sum != sendrecv->last_sum || slowest.message.peer < 0)
        stall_reset(&sendrecv->stall);
    sendrecv->last_sum = sum;
    if (slowest.message.peer < 0)
        return;
    uint64_t peer = rank_bit(slowest.message.peer);
    stall_look(&sendrecv->stall, team, message_describe(&slowest.message).text,
               slowest.peer_has_begun ? 0 : peer, slowest.peer_has_begun ? peer : 0);
}
