/* Everything that is allocated, registered and loaded once, so that nothing is inside a collective. */
#include "cuda/leftovers.h"
#include "cuda/state.h"

#include <stdlib.h>
#include <string.h>

static void inspect(void *subject)
{
    struct gpu *gpu = subject;
    watch_inspect(&gpu->watch);
    exchange_inspect(gpu);
}

/*
 * A stream wait cannot be called off, so the counters that it waits for are set far ahead. Queued writes may
 * lower them again, which is why this is repeated. What then runs is garbage, but the failure is already on
 * record.
 */
static void release(void *subject)
{
    const uint64_t far = UINT64_C(1) << 61;
    struct gpu *gpu = subject;
    struct lane lane = gpu->staging.lane;
    uint64_t base = atomic_load(&gpu->copier.base_for_monitor);
    atomic_store(lane_counter(lane, gpu->team->rank, STREAM_STOP), 1);
    for (int rank = 0; rank < gpu->team->size; rank++) {
        atomic_store(lane_counter(lane, rank, STREAM_ARRIVED), far);
        for (int counter = STREAM_POSTED; counter <= STREAM_REDUCED; counter++)
            atomic_store(lane_counter(lane, rank, counter), base + far);
    }
}

static shmccl_status exchange_cards(struct gpu *gpu)
{
    struct rank_card mine = {.process = gpu->team->process, .device = gpu->device};
    struct cudaDeviceProp properties;
    int has_watchdog;
    int reads_pageable;
    CUDA_TRY(cudaGetDeviceProperties(&properties, gpu->device));
    CUDA_TRY(cudaDeviceGetPCIBusId(mine.bus_id, sizeof mine.bus_id, gpu->device));
    CUDA_TRY(cudaDeviceGetAttribute(&has_watchdog, cudaDevAttrKernelExecTimeout, gpu->device));
    CUDA_TRY(cudaDeviceGetAttribute(&reads_pageable, cudaDevAttrPageableMemoryAccess, gpu->device));
    memcpy(mine.uuid, properties.uuid.bytes, sizeof mine.uuid);
    mine.has_watchdog = has_watchdog;
    const char *blocking = getenv("CUDA_LAUNCH_BLOCKING");
    mine.has_blocking_launches = blocking && strtol(blocking, NULL, 10) != 0;
    gpu->reads_pageable_memory = reads_pageable;
    struct notice *notice = &gpu->team->lobby->seats[gpu->team->rank].notice;
    notice->device = gpu->device;
    memcpy(notice->bus_id, mine.bus_id, sizeof notice->bus_id);
    return team_exchange(gpu->team, ATTACH_ACTIVITY, &mine, sizeof mine, gpu->cards);
}

static void notice_thread_ranks(struct gpu *gpu)
{
    for (int rank = 0; rank < gpu->team->size; rank++)
        gpu->is_thread_rank |= rank != gpu->team->rank && gpu->cards[rank].process == gpu->team->process;
    leftovers_count_thread_rank(gpu->is_thread_rank);
}

static shmccl_status create_streams(struct gpu *gpu)
{
    for (int stream = 0; stream < COPY_STREAM_COUNT; stream++)
        TRY(cuda_create_urgent_stream(&gpu->copier.streams[stream]));
    for (int event = 0; event < EVENT_COUNT; event++)
        CUDA_TRY(cudaEventCreateWithFlags(&gpu->events[event], cudaEventDisableTiming));
    /* A graph may wait for it before any call has recorded it. */
    return CUDA_CHECK(cudaEventRecord(gpu->events[EVENT_CHAIN], gpu->copier.streams[COPY_COMPUTE]));
}

static shmccl_status allocate_state(struct gpu *gpu)
{
    struct kernel_state state = {.tiny_count = TINY_FIRST_COUNT};
    for (int channel = 0; channel < CHANNEL_COUNT; channel++)
        state.channels[channel].base = gpu->gated_channels[channel].base = FIRST_BASE;
    gpu->copier.channel.base = FIRST_BASE;
    cudaStream_t stream = gpu->copier.streams[COPY_COMPUTE];
    CUDA_TRY(cudaMalloc((void **)&gpu->copier.stages, STAGE_COUNT * gpu->staging.copy.frame_bytes));
    CUDA_TRY(cudaMalloc((void **)&gpu->self.state, sizeof state));
    CUDA_TRY(cudaMemcpyAsync(gpu->self.state, &state, sizeof state, cudaMemcpyHostToDevice, stream));
    return CUDA_CHECK(cudaStreamSynchronize(stream));
}

static void decide_on_gating(struct gpu *gpu)
{
    const struct team *team = gpu->team;
    bool is_shared = false;
    bool has_blocking_launches = false;
    for (int rank = 0; rank < team->size; rank++) {
        gpu->any_has_watchdog |= gpu->cards[rank].has_watchdog && team->size > 1;
        has_blocking_launches |= gpu->cards[rank].has_blocking_launches && team->size > 1;
        for (int other = 0; other < rank; other++)
            is_shared |= memcmp(gpu->cards[rank].uuid, gpu->cards[other].uuid, sizeof gpu->cards->uuid) == 0;
    }
    if (is_shared && team->settings.sharing == SHARING_GATED)
        gpu->gating_reason = "ranks share a GPU (see SHMCCL_SHARED_GPU)";
    else if (gpu->any_has_watchdog && !gpu->fabric.has_stream_waits)
        gpu->gating_reason = "a GPU drives a display and the driver has no stream waits";
    gpu->may_capture = gpu->gating_reason == NULL;
    /* A spinning kernel would keep its thread from the rest of a group, which peers may be waiting for. */
    if (has_blocking_launches && !gpu->gating_reason)
        gpu->gating_reason = "CUDA_LAUNCH_BLOCKING is set";
    gpu->is_gated = gpu->gating_reason != NULL;
}

/* The exchange also keeps every rank from reading a counter before its owner has set it. */
static shmccl_status agree_on_waiting(struct gpu *gpu)
{
    struct team *team = gpu->team;
    TRY(stream_ops_find(gpu->copier.streams[COPY_COMPUTE],
                        lane_counter(gpu->self.lane, team->rank, STREAM_ARRIVED), &gpu->stream_ops));
    bool mine = gpu->stream_ops.batch != NULL;
    bool all[GPU_RANKS];
    TRY(team_exchange(team, ATTACH_ACTIVITY, &mine, sizeof mine, all));
    gpu->fabric.has_stream_waits = memchr(all, false, team->size) == NULL;
    decide_on_gating(gpu);
    return SHMCCL_OK;
}

static void announce(const struct gpu *gpu)
{
    const struct team *team = gpu->team;
    log_write(&team->logger, LOG_INFO, "device %d (%s): P2P proven with %s; %s pinned; %s%s", gpu->device,
              gpu->cards[team->rank].bus_id, phrase_ranks(gpu->fabric.p2p[team->rank]).text,
              phrase_bytes(gpu->staging.pinned.extent.bytes).text,
              gpu->is_gated ? "gated, because " : "not gated", gpu->is_gated ? gpu->gating_reason : "");
}

static shmccl_status set_up(void *argument)
{
    struct gpu *gpu = argument;
    struct team *team = gpu->team;
    CUDA_TRY(kernels_load());
    TRY(create_streams(gpu));
    TRY(exchange_cards(gpu));
    notice_thread_ranks(gpu);
    leftovers_free();
    TRY(sites_find(gpu));
    TRY(staging_open(gpu));
    TRY(allocate_state(gpu));
    TRY(exchange_open(gpu));
    TRY(agree_on_waiting(gpu));

    watch_open(&gpu->watch, team, LANE_STREAM, gpu->staging.lane, gpu->staging.pinned.extent.offset);
    gpu->watcher = (struct watcher){.inspect = inspect, .release = release, .subject = gpu};
    monitor_add(&team->monitor, &gpu->watcher);
    /* The proof of P2P needs a schedule, and the ring's schedules need the proof. */
    TRY(book_write(team->rank, team->size, NULL, &gpu->book));
    TRY(peers_open(gpu));
    TRY(sites_order_ring(gpu));
    book_free(&gpu->book);
    TRY(book_write(team->rank, team->size, gpu->fabric.ring, &gpu->book));
    announce(gpu);
    /* No rank starts a spinning kernel while a thread rank on its GPU may still be freeing memory. */
    return team_exchange(team, ATTACH_ACTIVITY, NULL, 0, NULL);
}

/* Failures are ignored: after a fault every call fails, and the driver takes it all back at exit. */
static shmccl_status tear_down(void *argument)
{
    struct gpu *gpu = argument;
    if (gpu->events[EVENT_CHAIN])
        cudaEventSynchronize(gpu->events[EVENT_CHAIN]);
    /* An attach that failed may have left work behind, which the chain does not cover. */
    if (gpu->copier.streams[COPY_COMPUTE])
        cudaStreamSynchronize(gpu->copier.streams[COPY_COMPUTE]);
    if (gpu->exchange.streams[EXCHANGE_ASIDE])
        cudaStreamSynchronize(gpu->exchange.streams[EXCHANGE_ASIDE]);
    reducer_stop(gpu);
    monitor_remove(&gpu->team->monitor, &gpu->watcher);
    peers_close(gpu);
    exchange_close(gpu);
    for (int stream = 0; stream < COPY_STREAM_COUNT && gpu->copier.streams[stream]; stream++)
        cudaStreamDestroy(gpu->copier.streams[stream]);
    for (int event = 0; event < EVENT_COUNT && gpu->events[event]; event++)
        cudaEventDestroy(gpu->events[event]);
    leftovers_add_device_memory(gpu->copier.stages);
    leftovers_add_device_memory(gpu->self.state);
    leftovers_add_pinned(gpu->staging.pinned.is_registered ? gpu->staging.pinned.host : NULL);
    leftovers_count_thread_rank(-gpu->is_thread_rank);
    leftovers_free_if_calm();
    return SHMCCL_OK;
}

void gpu_detach(struct gpu *gpu)
{
    if (!gpu)
        return;
    /* Memory that kernels may still be using is left as it is, so they must not be left waiting. */
    if (gpu->is_wedged || cuda_run_aside(gpu->device, tear_down, gpu) != SHMCCL_OK) {
        reducer_stop(gpu);
        monitor_remove(&gpu->team->monitor, &gpu->watcher);
        if (gpu->staging.lane.start && team_has_failed(gpu->team))
            release(gpu);
        leftovers_count_thread_rank(-gpu->is_thread_rank);
    }
    if (!gpu->staging.pinned.is_registered)
        pinned_close(&gpu->staging.pinned);
    book_free(&gpu->book);
    free(gpu);
}

shmccl_status gpu_attach(struct team *team, int device, struct gpu **gpu)
{
    struct gpu *made = calloc(1, sizeof *made);
    if (!made)
        return team_spread(team, error_system("cannot allocate the state of device %d", device));
    made->team = team;
    made->device = device;
    made->self = (struct kernel_rank){.rank = team->rank, .size = team->size};
    if (team_spread(team, cuda_run_aside(device, set_up, made)) != SHMCCL_OK) {
        gpu_detach(made);
        return team_status(team);
    }
    *gpu = made;
    return SHMCCL_OK;
}

int gpu_device(const struct gpu *gpu)
{
    return gpu->device;
}

const struct fabric *gpu_fabric(const struct gpu *gpu)
{
    return &gpu->fabric;
}
