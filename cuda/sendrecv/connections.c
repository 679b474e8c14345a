/* Where the ways of stream messages lie, and the monitor's watch over them. */
#include "cuda/runtime/context.h"
#include "cuda/runtime/deferred_free.h"

#include <string.h>

/* ---- The board has each rank's lines, and then its copy of its states ---- */

static size_t lines_bytes(int size)
{
    return sizeof(struct way_line) * CHANNEL_COUNT * WAY_END_COUNT * size;
}

size_t exchange_states_bytes(int size)
{
    return sizeof(struct way_state) * CHANNEL_COUNT * WAY_END_COUNT * size;
}

size_t exchange_board_bytes(int size)
{
    return size * (lines_bytes(size) + exchange_states_bytes(size));
}

static struct way_line *lines_of(const struct gpu *gpu, char *region, int rank, int number)
{
    char *board =
        region + gpu->staging.board_offset + rank * (exchange_board_bytes(gpu->team->size) / gpu->team->size);
    return (struct way_line *)board + number * CHANNEL_COUNT;
}

struct way_state *exchange_host_states(const struct gpu *gpu)
{
    char *lines = (char *)lines_of(gpu, gpu->staging.pinned.host, gpu->team->rank, 0);
    return (struct way_state *)(lines + lines_bytes(gpu->team->size));
}

static bool takes_p2p(const struct gpu *gpu, int peer)
{
    enum route forced = gpu->team->settings.route;
    return gpu_has_p2p(gpu, peer) && !gpu->exchange.is_on_copy_engines &&
           (forced == ROUTE_AUTO || forced == ROUTE_P2P || fabric_has_dropped(&gpu->fabric, forced));
}

static char *flags_of(const struct gpu *gpu, int peer, enum way_end end)
{
    const struct kernel_route *p2p = &gpu->routes[ROUTE_P2P];
    return takes_p2p(gpu, peer)
               ? (end == WAY_SENDER ? p2p->flags_to : p2p->flags_from)[peer] + P2P_FLAGS_BYTES
               : NULL;
}

/* With P2P they follow the collectives' slots in the receiver's inbox. Else they end the sender's outboxes.
 */
static char *slots_of(const struct gpu *gpu, char *region, int peer, enum way_end end)
{
    const struct team *team = gpu->team;
    const struct kernel_route *p2p = &gpu->routes[ROUTE_P2P];
    if (takes_p2p(gpu, peer))
        return (end == WAY_SENDER ? p2p->to[peer] : (char *)p2p->from[peer]) + kernel_outbox_bytes(gpu);
    int sender = end == WAY_SENDER ? team->rank : peer;
    int receiver = end == WAY_SENDER ? peer : team->rank;
    return region + gpu->staging.outbox_offset + (sender + 1) * gpu->staging.rank_bytes -
           (receiver + 1) * way_bytes(gpu);
}

struct way exchange_way(const struct gpu *gpu, int number, bool is_for_host)
{
    int peer = number / WAY_END_COUNT;
    enum way_end end = number % WAY_END_COUNT;
    char *region = is_for_host ? gpu->staging.pinned.host : gpu->staging.pinned.device;
    struct way_state *states = is_for_host ? exchange_host_states(gpu) : gpu->exchange.states;
    return (struct way){.mine = lines_of(gpu, region, gpu->team->rank, number),
                        .theirs = lines_of(gpu, region, peer, gpu->team->rank * WAY_END_COUNT + !end),
                        .states = states + number * CHANNEL_COUNT,
                        .slots = slots_of(gpu, region, peer, end),
                        .flags = flags_of(gpu, peer, end),
                        .end = end};
}

/* ---- Opening and closing ---- */

static shmccl_status write_script(enum way_end end, struct way_script *script)
{
    union call_kind kind = {.is = {COLLECTIVE_BROADCAST, .root = WAY_SENDER, .algorithm = ALGORITHM_DIRECT}};
    struct book book = {0};
    shmccl_status status = book_write(end, WAY_END_COUNT, NULL, &book);
    if (status == SHMCCL_OK) {
        script->schedule = *book_find(&book, kind);
        memcpy(script->steps, script->schedule.steps, script->schedule.step_count * sizeof *script->steps);
        memcpy(script->links, script->schedule.links, script->schedule.link_count * sizeof *script->links);
        script->schedule.steps = script->steps;
        script->schedule.links = script->links;
    }
    book_free(&book);
    return status;
}

/* A copy costs a few runtime calls whatever its size, so there one channel has all of a way's slots. */
static struct capacity choose_capacity(const struct gpu *gpu)
{
    struct capacity capacity = gpu->exchange.is_on_copy_engines ? gpu->staging.copy : gpu->staging.kernel;
    capacity.frame_bytes = way_bytes(gpu) / FRAME_COUNT / capacity.channel_count;
    return capacity;
}

shmccl_status exchange_open(struct gpu *gpu)
{
    struct exchange *exchange = &gpu->exchange;
    int size = gpu->team->size;
    exchange->gpu = gpu;
    exchange->is_on_copy_engines =
        gpu->fabric.is_staged || fabric_has_dropped(&gpu->fabric, ROUTE_MAPPED) ||
        (gpu->team->settings.route == ROUTE_MEMCPY && !fabric_has_dropped(&gpu->fabric, ROUTE_MEMCPY));
    exchange->capacity = choose_capacity(gpu);
    for (int end = 0; end < WAY_END_COUNT; end++)
        TRY(write_script(end, &exchange->scripts[end]));

    struct way_line *lines = lines_of(gpu, gpu->staging.pinned.host, gpu->team->rank, 0);
    struct way_state *states = exchange_host_states(gpu);
    for (int index = 0; index < size * WAY_END_COUNT * CHANNEL_COUNT; index++) {
        atomic_store(&lines[index].progress, FIRST_BASE);
        states[index].channel.base = FIRST_BASE;
    }
    for (int stream = 0; stream < EXCHANGE_STREAM_COUNT; stream++)
        TRY(cuda_create_urgent_stream(&exchange->streams[stream]));
    if (gpu->fabric.is_staged)
        return SHMCCL_OK;
    cudaStream_t stream = exchange->streams[EXCHANGE_ASIDE];
    CUDA_TRY(cudaMalloc((void **)&exchange->long_list, MOST_PAGES * sizeof *exchange->long_list));
    CUDA_TRY(cudaMalloc((void **)&exchange->states, exchange_states_bytes(size)));
    CUDA_TRY(cudaMemcpyAsync(exchange->states, states, exchange_states_bytes(size), cudaMemcpyHostToDevice,
                             stream));
    return CUDA_CHECK(cudaStreamSynchronize(stream));
}

void exchange_close(struct gpu *gpu)
{
    struct exchange *exchange = &gpu->exchange;
    for (int stream = 0; stream < EXCHANGE_STREAM_COUNT && exchange->streams[stream]; stream++)
        cudaStreamDestroy(exchange->streams[stream]);
    leftovers_add_device_memory(exchange->long_list);
    leftovers_add_device_memory(exchange->states);
}

/* ---- The monitor ---- */

/* A channel with a message in hand. */
struct sighting {
    struct message message;
    uint64_t objection;
    bool peer_has_begun;
    bool peer_has_ended;
};

/*
 * An end changes its label before it releases the progress that ends a message. So the label read here is
 * that of the message at this progress, or of a later one.
 */
static bool sight(const struct gpu *gpu, int number, int channel, uint64_t *sum, struct sighting *sighting)
{
    int peer = number / WAY_END_COUNT;
    enum way_end end = number % WAY_END_COUNT;
    char *region = gpu->staging.pinned.host;
    struct way_line *mine = lines_of(gpu, region, gpu->team->rank, number) + channel;
    struct way_line *theirs = lines_of(gpu, region, peer, gpu->team->rank * WAY_END_COUNT + !end) + channel;
    /* A shorter message than expected leaves out some channels, where the next may be taken for it. */
    uint64_t expected = channel == 0 ? load_relaxed(&mine->expected) : 0;
    uint64_t progress = load_acquire(&mine->progress);
    uint64_t label = expected ? expected : load_acquire(&mine->pending);
    *sum += progress;
    if (!label)
        return false;
    *sighting = (struct sighting){
        .message = {end == WAY_SENDER, peer, .dtype = label_dtype(label), label_count(label)},
        .objection = expected ? load_relaxed(&mine->found) : 0,
        .peer_has_begun = load_acquire(&theirs->pending) != 0,
        .peer_has_ended = counter_reached(load_acquire(&theirs->progress),
                                          round_down(progress, CALL_POSITIONS) + CALL_POSITIONS)};
    return true;
}

void exchange_inspect(struct gpu *gpu)
{
    struct team *team = gpu->team;
    struct exchange *exchange = &gpu->exchange;
    uint64_t gone = team_find_gone(team);
    uint64_t sum = 0;
    struct sighting slowest = {.message.peer = -1};
    for (int index = 0; index < team->size * WAY_END_COUNT * CHANNEL_COUNT; index++) {
        struct sighting sighting;
        if (!sight(gpu, index / CHANNEL_COUNT, index % CHANNEL_COUNT, &sum, &sighting))
            continue;
        const struct message *message = &sighting.message;
        if (sighting.objection)
            message_fail_mismatch(team, message, label_count(sighting.objection),
                                  label_dtype(sighting.objection));
        else if ((gone & rank_bit(message->peer)) && !sighting.peer_has_ended)
            team_fail_lost(team, rank_bit(message->peer), message_activity(team, message).text);
        else if (slowest.message.peer < 0 || (slowest.peer_has_begun && !sighting.peer_has_begun))
            slowest = sighting;
    }
    if (sum != exchange->last_sum || slowest.message.peer < 0)
        stall_reset(&exchange->stall);
    exchange->last_sum = sum;
    if (slowest.message.peer < 0)
        return;
    uint64_t peer = rank_bit(slowest.message.peer);
    stall_look(&exchange->stall, team, message_describe(&slowest.message).text,
               slowest.peer_has_begun ? 0 : peer, slowest.peer_has_begun ? peer : 0);
}
