/* Everything that is allocated, registered and loaded once, so that nothing is inside a collective. */
#include "cuda/runtime/context.h"
#include "cuda/runtime/deferred_free.h"

#include <stdlib.h>
#include <string.h>

static void inspect(void *subject)
{
    struct gpu *gpu = subject;
    if (!gpu->fabric.is_staged)
        watch_inspect(&gpu->watch);
    sendrecv_inspect(gpu);
}

static void release(void *subject)
{
    hold_watch(subject);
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
    struct status_record *status_record = &gpu->team->control->rank_states[gpu->team->rank].status_record;
    status_record->device = gpu->device;
    memcpy(status_record->bus_id, mine.bus_id, sizeof status_record->bus_id);
    return bootstrap_all_gather(gpu->team, ATTACH_ACTIVITY, &mine, sizeof mine, gpu->cards);
}

static void notice_thread_ranks(struct gpu *gpu)
{
    for (int rank = 0; rank < gpu->team->size; rank++)
        gpu->is_thread_rank |= rank != gpu->team->rank && gpu->cards[rank].process == gpu->team->process;
    deferred_free_count_thread_rank(gpu->is_thread_rank);
}

static shmccl_status create_streams(struct gpu *gpu)
{
    for (int stream = 0; stream < COPY_STREAM_COUNT; stream++)
        TRY(cuda_create_priority_stream(&gpu->copier.streams[stream]));
    for (int event = 0; event < EVENT_COUNT; event++)
        CUDA_TRY(cudaEventCreateWithFlags(&gpu->events[event], cudaEventDisableTiming));
    /* A graph may wait for it before any call has recorded it. */
    return CUDA_CHECK(cudaEventRecord(gpu->events[EVENT_CHAIN], gpu->copier.streams[COPY_COMPUTE]));
}

static void announce(const struct gpu *gpu)
{
    const struct team *team = gpu->team;
    log_write(&team->logger, LOG_INFO, "device %d (%s): P2P proven with %s; %s pinned; %s%s", gpu->device,
              gpu->cards[team->rank].bus_id, phrase_ranks(gpu->fabric.p2p[team->rank]).text,
              phrase_bytes(gpu->fabric.is_staged ? 0 : gpu->staging.pinned.extent.bytes).text,
              gpu->is_gated ? "gated, because " : "not gated", gpu->is_gated ? gpu->gating_reason : "");
}

static shmccl_status set_up(void *argument)
{
    struct gpu *gpu = argument;
    struct team *team = gpu->team;
    TRY(create_streams(gpu));
    TRY(exchange_cards(gpu));
    notice_thread_ranks(gpu);
    deferred_free_run();
    TRY(topology_find(gpu));
    TRY(routes_open(gpu));
    announce(gpu);
    /* No rank starts a spinning kernel while a thread rank on its GPU may still be freeing memory. */
    return bootstrap_all_gather(team, ATTACH_ACTIVITY, NULL, 0, NULL);
}

/* Failures are ignored: after a fault every call fails, and the driver takes it all back at exit. */
static shmccl_status tear_down(void *argument)
{
    struct gpu *gpu = argument;
    if (gpu->events[EVENT_CHAIN])
        cudaEventSynchronize(gpu->events[EVENT_CHAIN]);
    /* An attach that failed may have left work behind, which the chain does not cover. */
    for (int stream = 0; stream < COPY_STREAM_COUNT && gpu->copier.streams[stream]; stream++)
        cudaStreamSynchronize(gpu->copier.streams[stream]);
    if (gpu->sendrecv.streams[SENDRECV_ASIDE])
        cudaStreamSynchronize(gpu->sendrecv.streams[SENDRECV_ASIDE]);
    reducer_stop(gpu);
    monitor_remove(&gpu->team->monitor, &gpu->watcher);
    peers_close(gpu);
    sendrecv_close(gpu);
    staged_close(gpu);
    for (int stream = 0; stream < COPY_STREAM_COUNT && gpu->copier.streams[stream]; stream++)
        cudaStreamDestroy(gpu->copier.streams[stream]);
    for (int event = 0; event < EVENT_COUNT && gpu->events[event]; event++)
        cudaEventDestroy(gpu->events[event]);
    deferred_free_device(gpu->copier.stages);
    deferred_free_device(gpu->self.state);
    deferred_free_pinned(gpu->staging.pinned.is_registered ? gpu->staging.pinned.host : NULL);
    deferred_free_count_thread_rank(-gpu->is_thread_rank);
    deferred_free_run_if_safe();
    return SHMCCL_OK;
}

void gpu_detach(struct gpu *gpu)
{
    if (!gpu)
        return;
    hold_close(gpu);
    /* Memory that kernels may still be using is left as it is, so they must not be left waiting. */
    if (gpu->is_wedged || cuda_run_on_thread(gpu->device, tear_down, gpu) != SHMCCL_OK) {
        reducer_stop(gpu);
        monitor_remove(&gpu->team->monitor, &gpu->watcher);
        if (gpu->staging.lane.start && team_has_failed(gpu->team))
            hold_watch(gpu);
        team_withhold_regions(gpu->team);
        deferred_free_count_thread_rank(-gpu->is_thread_rank);
    }
    if (!gpu->staging.pinned.is_registered)
        pinned_close(&gpu->staging.pinned);
    host_close(&gpu->staged.host);
    schedule_table_free(&gpu->schedules);
    free(gpu);
}

shmccl_status gpu_attach(struct team *team, int device, struct gpu **gpu)
{
    struct gpu *made = calloc(1, sizeof *made);
    if (!made)
        return team_propagate(team, error_system("cannot allocate the state of device %d", device));
    made->team = team;
    made->device = device;
    made->self = (struct kernel_rank){.rank = team->rank, .size = team->size};
    made->watcher = (struct watcher){.inspect = inspect, .release = release, .subject = made};
    if (team_propagate(team, cuda_run_on_thread(device, set_up, made)) != SHMCCL_OK) {
        gpu_detach(made);
        return team_status(team);
    }
    hold_open(made);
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
