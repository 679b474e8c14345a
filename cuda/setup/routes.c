/*
 * Finds the routes that work on this machine. All but the staged one keep their counters in registered shared
 * memory and need kernels, so those are tested first. A route that fails on any rank is dropped on all, and
 * when neither mapped nor memcpy is left, the communicator is staged.
 */
#include "cuda/setup/agree.h"
#include "cuda/setup/measure.h"
#include "cuda/setup/parts.h"
#include "cuda/setup/staging.h"

#include <string.h>

/* Collective, while no call is under way. The next call is number 1, and the monitor watches the lane. */
static shmccl_status reset_counters(struct gpu *gpu)
{
    struct gpu_context *context = &gpu->context;
    struct team *team = context->team;
    cudaStream_t stream = context->stream;
    /* No monitor may take a header from before the reset for one from after it. */
    monitor_remove(&team->monitor, &gpu->watcher);
    TRY(attach_barrier(team));
    staging_reset(context);
    struct kernel_state state = {.ll_count = LL_FIRST_COUNT};
    gpu->collectives.kernel.arrivals = 0;
    copy_transport_reset(&gpu->collectives.copy);
    for (int channel = 0; channel < CHANNEL_COUNT; channel++)
        state.channels[channel] = gpu->collectives.kernel.channels[channel] =
            (struct channel){.base = FIRST_BASE};
    CUDA_TRY(cudaMemcpyAsync(context->self.state, &state, sizeof state, cudaMemcpyHostToDevice, stream));
    TRY(p2p_reset_flags(&gpu->p2p, stream));
    CUDA_TRY(cudaStreamSynchronize(stream));
    watch_open(&gpu->watch, team, LANE_STREAM, context->staging.lane, context->staging.extent.offset);
    monitor_add(&team->monitor, &gpu->watcher);
    /* No counter may be read before its owner has set it. */
    return attach_barrier(team);
}

static int own_numa_node(const struct gpu *gpu)
{
    return gpu->topology.placement.numa_nodes[gpu->context.team->rank];
}

/* Sets `fault` instead, unless all GPUs can run kernels on the staging memory. */
static shmccl_status open_staging(struct gpu *gpu, struct phrase *fault)
{
    struct team *team = gpu->context.team;
    cudaError_t error = kernels_load();
    TRY(agree_on_fault(team, cuda_status(error ? error : sendrecv_kernels_load(), "loading the kernels"),
                       fault));
    if (!has_fault(fault))
        TRY(staging_open_pinned(&gpu->context, own_numa_node(gpu), fault));
    return has_fault(fault) ? SHMCCL_OK : agree_on_fault(team, probe_counters(&gpu->context), fault);
}

/* A driver without stream waits is no fault: the host then paces the copy engines. Wrong waits are one. */
static shmccl_status find_stream_waits(struct gpu *gpu)
{
    struct gpu_context *context = &gpu->context;
    struct team *team = context->team;
    struct phrase *fault = &context->fabric.faults[ROUTE_MEMCPY];
    TRY(stream_ops_find(context->stream, lane_counter(context->self.lane, team->rank, STREAM_ARRIVED),
                        &context->stream_ops));
    bool mine = context->stream_ops.batch != NULL;
    bool all[GPU_RANKS];
    TRY(bootstrap_all_gather(team, ATTACH_ACTIVITY, &mine, sizeof mine, all));
    if (memchr(all, false, team->size))
        return SHMCCL_OK;
    TRY(agree_on_fault(team, probe_stream_waits(&gpu->prober), fault));
    context->fabric.has_stream_waits = !has_fault(fault);
    return SHMCCL_OK;
}

/* For a route that serves all pairs. */
static shmccl_status prove(struct gpu *gpu, enum route route, struct phrase *fault)
{
    uint64_t all = all_ranks(gpu->context.team->size);
    struct proof proof;
    TRY(probe_route(&gpu->prober, route, all, &proof));
    TRY(route == ROUTE_STAGED ? host_forget_calls(&gpu->collectives.staged.host) : reset_counters(gpu));
    shmccl_status verdict = SHMCCL_OK;
    if (proof.has_stalled)
        verdict = error_set(SHMCCL_ERR_TIMEOUT, "a test transfer stalled");
    else if (proof.intact != all)
        verdict = error_set(SHMCCL_ERR_CUDA, "test data from %s did not arrive intact",
                            phrase_ranks(all & ~proof.intact).text);
    return agree_on_fault(gpu->context.team, verdict, fault);
}

static shmccl_status prove_host_routes(struct gpu *gpu)
{
    struct phrase *faults = gpu->context.fabric.faults;
    TRY(open_staging(gpu, &faults[ROUTE_MAPPED]));
    faults[ROUTE_MEMCPY] = faults[ROUTE_MAPPED];
    if (has_fault(&faults[ROUTE_MAPPED]))
        return SHMCCL_OK;
    TRY(copy_transport_open(&gpu->collectives.copy));
    CUDA_TRY(context_allocate(&gpu->context, (void **)&gpu->context.self.state, sizeof(struct kernel_state)));
    TRY(find_stream_waits(gpu));
    TRY(reset_counters(gpu));
    TRY(prove(gpu, ROUTE_MAPPED, &faults[ROUTE_MAPPED]));
    for (enum route route = ROUTE_MEMCPY; route <= ROUTE_MIXED; route++)
        if (!fabric_has_dropped(&gpu->context.fabric, route))
            TRY(prove(gpu, route, &faults[route]));
    return SHMCCL_OK;
}

static shmccl_status prove_p2p(struct gpu *gpu)
{
    const struct team *team = gpu->context.team;
    uint64_t pairs[GPU_RANKS];
    uint64_t any = 0;
    struct proof proof = {0};
    TRY(p2p_open(&gpu->p2p, pairs));
    for (int rank = 0; rank < team->size; rank++)
        any |= pairs[rank];
    if (any) {
        TRY(reset_counters(gpu)); /* for the new flags */
        TRY(probe_route(&gpu->prober, ROUTE_P2P, pairs[team->rank], &proof));
        TRY(reset_counters(gpu));
    }
    return p2p_keep_proven(&gpu->p2p, pairs, proof.intact);
}

/* One warning for the whole job. */
static void warn_of_faults(const struct gpu_context *context)
{
    char buffer[ERROR_TEXT_BYTES];
    struct text faults = text_over(buffer, sizeof buffer);
    fabric_describe_faults(&context->fabric, &faults);
    if (faults.length > 0 && context->team->rank == 0)
        log_write(&context->team->logger, LOG_WARN, "%s. Stream calls go on over %s; see shmccl doctor",
                  buffer,
                  context->fabric.is_staged ? "the staged route, which is slower" : "the other routes");
}

static shmccl_status open_staged(struct gpu *gpu)
{
    struct team *team = gpu->context.team;
    struct phrase fault;
    monitor_remove(&team->monitor, &gpu->watcher);
    copy_transport_close(&gpu->collectives.copy);
    TRY(staging_open_unpinned(&gpu->context, own_numa_node(gpu)));
    monitor_add(&team->monitor, &gpu->watcher);
    TRY(topology_order_ring(&gpu->context, &gpu->topology));
    TRY(staged_transport_open(&gpu->collectives.staged));
    TRY(prove(gpu, ROUTE_STAGED, &fault));
    if (has_fault(&fault))
        return team_fail(team, SHMCCL_ERR_CUDA, "not even plain copies work: %s; see shmccl doctor",
                         fault.text);
    return SHMCCL_OK;
}

static shmccl_status build_schedules(struct gpu_context *context, const uint8_t *ring)
{
    schedule_table_free(&context->schedules);
    schedule_table_free(&context->serial_schedules);
    TRY(schedule_table_build(context->team->rank, context->team->size, ring, &context->schedules));
    TRY(schedule_table_build(context->team->rank, context->team->size, ring, &context->serial_schedules));
    schedule_table_make_serial(&context->serial_schedules);
    return SHMCCL_OK;
}

static shmccl_status open_with_kernels(struct gpu *gpu)
{
    struct gpu_context *context = &gpu->context;
    staging_check_shortage(context);
    TRY(prove_p2p(gpu));
    TRY(topology_order_ring(context, &gpu->topology));
    TRY(build_schedules(context, context->fabric.ring));
    return measure_link(context, &gpu->collectives.copy);
}

shmccl_status routes_open(struct gpu *gpu)
{
    struct gpu_context *context = &gpu->context;
    struct fabric *fabric = &context->fabric;
    /* The probes need a schedule before the ring's order is known, which depends on the probe of P2P. */
    TRY(build_schedules(context, NULL));
    fabric->is_staged = context->team->settings.route == ROUTE_STAGED;
    if (!fabric->is_staged)
        TRY(prove_host_routes(gpu));
    fabric->is_staged |= fabric_has_dropped(fabric, ROUTE_MAPPED) && fabric_has_dropped(fabric, ROUTE_MEMCPY);
    warn_of_faults(context);
    TRY(fabric->is_staged ? open_staged(gpu) : open_with_kernels(gpu));
    return gpu_sendrecv_open(&gpu->sendrecv);
}
