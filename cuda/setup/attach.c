/* Attach allocates, registers and loads everything, so that no collective has to. Detach undoes it. */
#include "bootstrap/join.h"
#include "cuda/runtime/replays.h"
#include "cuda/setup/agree.h"
#include "cuda/setup/parts.h"

#include <stdlib.h>

static bool inspect(void *subject)
{
    struct gpu *gpu = subject;
    bool is_busy = !gpu->context.fabric.is_staged && watch_inspect(&gpu->watch);
    return connections_inspect(&gpu->sendrecv.connections) || is_busy;
}

static bool release(void *subject)
{
    hold_watch(&((struct gpu *)subject)->hold);
    return true;
}

static void sample_stream_calls(void *subject, struct sample *sample)
{
    const struct gpu *gpu = subject;
    watch_sample(gpu->context.fabric.is_staged ? &gpu->collectives.staged.host.watch : &gpu->watch, sample);
    connections_sample(&gpu->sendrecv.connections, sample);
}

static void collect_replays(void *subject)
{
    struct gpu *gpu = subject;
    replays_collect(&gpu->context, gpu->collected);
}

static void announce(const struct gpu *gpu)
{
    const struct gpu_context *context = &gpu->context;
    const struct team *team = context->team;
    const char *gating = fabric_gating_reason(&context->fabric, team->size, &team->settings, false);
    log_write(&team->logger, LOG_INFO, "device %d (%s): P2P proven with %s; %s pinned; %s%s", context->device,
              gpu->topology.cards[team->rank].bus_id, phrase_ranks(context->fabric.p2p[team->rank]).text,
              phrase_bytes(context->fabric.is_staged ? 0 : context->staging.extent.bytes).text,
              gating ? "gated, because " : "not gated", gating ? gating : "");
}

static shmccl_status set_up(void *argument)
{
    struct gpu *gpu = argument;
    struct gpu_context *context = &gpu->context;
    struct team *team = context->team;
    TRY(cuda_create_streams(&context->stream, 1));
    TRY(call_order_open(&context->order, context->stream));
    CUDA_TRY(cudaDeviceGetAttribute(&gpu->reads_pageable_memory, cudaDevAttrPageableMemoryAccess,
                                    context->device));
    TRY(topology_gather(context, &gpu->topology));
    for (int rank = 0; rank < team->size; rank++)
        gpu->is_thread_rank |= rank != team->rank && gpu->topology.cards[rank].process == team->process;
    deferred_free_count_thread_rank(gpu->is_thread_rank);
    deferred_free_run();
    TRY(routes_open(gpu));
    announce(gpu);
    gpu->profiled = (struct profiled){team, sample_stream_calls, collect_replays, .subject = gpu};
    if (team->settings.report)
        TRY(profiler_add(&gpu->profiled));
    /* No rank starts a spinning kernel while a thread rank on its GPU may still be freeing memory. */
    return attach_barrier(team);
}

/* Failures are ignored: after a fault every call fails, and the driver frees everything at exit. */
static shmccl_status tear_down(void *argument)
{
    struct gpu *gpu = argument;
    struct gpu_context *context = &gpu->context;
    if (context->order.last_call)
        cudaEventSynchronize(context->order.last_call);
    /* An attach that failed may have left work behind, which that event does not cover. */
    if (context->stream)
        cudaStreamSynchronize(context->stream);
    copy_transport_close(&gpu->collectives.copy);
    cpu_reducer_stop(&gpu->collectives.copy.reducer);
    monitor_remove(&context->team->monitor, &gpu->watcher);
    profiler_remove(&gpu->profiled);
    p2p_close(&gpu->p2p);
    gpu_sendrecv_close(&gpu->sendrecv);
    staged_transport_close(&gpu->collectives.staged);
    cuda_destroy_streams(&context->stream, 1);
    call_order_close(&context->order);
    deferred_free_device(context->self.state);
    deferred_free_pinned(context->staging.is_registered ? context->staging.host : NULL);
    deferred_free_count_thread_rank(-gpu->is_thread_rank);
    deferred_free_run_if_safe();
    return SHMCCL_OK;
}

void gpu_detach(struct gpu *gpu)
{
    if (!gpu)
        return;
    struct gpu_context *context = &gpu->context;
    hold_close(&gpu->hold);
    /* Without a tear-down, the memory that kernels may still use is kept, and their waits are ended. */
    if (gpu->prober.is_wedged || cuda_run_on_thread(context->device, tear_down, gpu) != SHMCCL_OK) {
        cpu_reducer_stop(&gpu->collectives.copy.reducer);
        monitor_remove(&context->team->monitor, &gpu->watcher);
        profiler_remove(&gpu->profiled);
        copy_streams_abandon(&gpu->collectives.copy.user);
        if (context->staging.host && team_has_failed(context->team))
            hold_watch(&gpu->hold);
        team_withhold_regions(context->team);
        deferred_free_count_thread_rank(-gpu->is_thread_rank);
    }
    if (!context->staging.is_registered)
        region_unmap(context->staging.host);
    host_close(&gpu->collectives.staged.host);
    schedule_table_free(&context->schedules);
    schedule_table_free(&context->serial_schedules);
    free(gpu);
}

shmccl_status gpu_attach(struct team *team, int device, struct gpu **gpu)
{
    struct gpu *made = calloc(1, sizeof *made);
    if (!made)
        return team_propagate(team, error_system("cannot allocate the state of device %d", device));
    struct gpu_context *context = &made->context;
    *context = (struct gpu_context){team, device, .self = {.rank = team->rank, .size = team->size},
                                    .hold = &made->hold};
    made->hold.context = made->sendrecv.connections.context = context;
    made->p2p = (struct p2p){context, .cards = made->topology.cards};
    made->prober = (struct prober){context, &made->collectives, .cards = made->topology.cards};
    made->watcher = (struct watcher){.inspect = inspect, .release = release, .subject = made};
    collectives_init(&made->collectives, context);
    if (team_propagate(team, cuda_run_on_thread(device, set_up, made)) != SHMCCL_OK) {
        gpu_detach(made);
        return team_status(team);
    }
    hold_open(&made->hold);
    *gpu = made;
    return SHMCCL_OK;
}
