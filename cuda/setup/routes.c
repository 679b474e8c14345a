/*
 * Finds the routes that work on this machine. All but the staged one keep their counters in registered shared
 * memory and need kernels, so those come first. A route that fails on any rank is dropped on all, and when
 * neither mapped nor memcpy is left, the communicator is staged.
 */
#include "cuda/runtime/context.h"

#include <string.h>

static bool has_fault(const struct phrase *fault)
{
    return fault->text[0] != '\0';
}

static shmccl_status load_kernels(void)
{
    cudaError_t error = kernels_load();
    return cuda_status(error ? error : sendrecv_kernels_load(), "loading the kernels");
}

/* Sets `fault` instead, unless all GPUs can run kernels on the staging memory. */
static shmccl_status open_staging(struct gpu *gpu, struct phrase *fault)
{
    TRY(fault_agree(gpu->team, load_kernels(), fault));
    if (!has_fault(fault))
        TRY(staging_open_pinned(gpu, fault));
    if (!has_fault(fault))
        TRY(fault_agree(gpu->team, probe_counters(gpu), fault));
    return SHMCCL_OK;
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
    if (gpu->fabric.is_staged)
        gpu->gating_reason = "the route is staged";
    else if (is_shared && team->settings.sharing == SHARING_GATED)
        gpu->gating_reason = "ranks share a GPU (see SHMCCL_SHARED_GPU)";
    else if (gpu->any_has_watchdog && !gpu->fabric.has_stream_waits)
        gpu->gating_reason = "a GPU drives a display and the driver has no stream waits";
    gpu->may_capture = gpu->gating_reason == NULL;
    /* A spinning kernel would keep its thread from the rest of a group, which peers may be waiting for. */
    if (has_blocking_launches && !gpu->gating_reason)
        gpu->gating_reason = "CUDA_LAUNCH_BLOCKING is set";
    gpu->is_gated = gpu->gating_reason != NULL;
}

/* A driver without stream waits is no fault: the host then paces the copy engines. Wrong waits are one. */
static shmccl_status find_stream_waits(struct gpu *gpu)
{
    struct team *team = gpu->team;
    struct phrase *fault = &gpu->fabric.faults[ROUTE_MEMCPY];
    TRY(stream_ops_find(gpu->copier.streams[COPY_COMPUTE],
                        lane_counter(gpu->self.lane, team->rank, STREAM_ARRIVED), &gpu->stream_ops));
    bool mine = gpu->stream_ops.batch != NULL;
    bool all[GPU_RANKS];
    TRY(bootstrap_all_gather(team, ATTACH_ACTIVITY, &mine, sizeof mine, all));
    if (memchr(all, false, team->size))
        return SHMCCL_OK;
    TRY(fault_agree(team, probe_stream_waits(gpu), fault));
    gpu->fabric.has_stream_waits = !has_fault(fault);
    return SHMCCL_OK;
}

/* Of a route that serves all pairs. */
static shmccl_status prove(struct gpu *gpu, enum route route, struct phrase *fault)
{
    uint64_t all = all_ranks(gpu->team->size);
    struct proof proof;
    TRY(probe_route(gpu, route, all, &proof));
    shmccl_status verdict = SHMCCL_OK;
    if (proof.has_stalled)
        verdict = error_set(SHMCCL_ERR_TIMEOUT, "a test transfer stalled");
    else if (proof.intact != all)
        verdict = error_set(SHMCCL_ERR_CUDA, "test data from %s did not arrive intact",
                            phrase_ranks(all & ~proof.intact).text);
    return fault_agree(gpu->team, verdict, fault);
}

static shmccl_status prove_host_routes(struct gpu *gpu)
{
    struct phrase *faults = gpu->fabric.faults;
    TRY(open_staging(gpu, &faults[ROUTE_MAPPED]));
    faults[ROUTE_MEMCPY] = faults[ROUTE_MAPPED];
    if (has_fault(&faults[ROUTE_MAPPED]))
        return SHMCCL_OK;
    CUDA_TRY(cudaMalloc((void **)&gpu->copier.stages, STAGE_COUNT * gpu->staging.copy.frame_bytes));
    CUDA_TRY(cudaMalloc((void **)&gpu->self.state, sizeof *gpu->self.state));
    TRY(find_stream_waits(gpu));
    decide_on_gating(gpu);
    TRY(staging_reset(gpu));
    TRY(prove(gpu, ROUTE_MAPPED, &faults[ROUTE_MAPPED]));
    return has_fault(&faults[ROUTE_MEMCPY]) ? SHMCCL_OK : prove(gpu, ROUTE_MEMCPY, &faults[ROUTE_MEMCPY]);
}

/* One warning for the whole job. */
static void warn_of_faults(const struct gpu *gpu)
{
    char buffer[ERROR_TEXT_BYTES];
    struct text faults = text_over(buffer, sizeof buffer);
    fabric_describe_faults(&gpu->fabric, &faults);
    if (faults.length > 0 && gpu->team->rank == 0)
        log_write(&gpu->team->logger, LOG_WARN, "%s. Stream calls go on over %s; see shmccl doctor", buffer,
                  gpu->fabric.is_staged ? "the staged route, which is slower" : "the other routes");
}

static shmccl_status open_staged(struct gpu *gpu)
{
    struct phrase fault;
    decide_on_gating(gpu);
    TRY(staging_open_unpinned(gpu));
    TRY(topology_order_ring(gpu));
    TRY(sendrecv_open(gpu));
    TRY(staged_open(gpu));
    TRY(prove(gpu, ROUTE_STAGED, &fault));
    if (has_fault(&fault))
        return team_fail(gpu->team, SHMCCL_ERR_CUDA, "not even plain copies work: %s; see shmccl doctor",
                         fault.text);
    return SHMCCL_OK;
}

static shmccl_status open_with_kernels(struct gpu *gpu)
{
    staging_warn_of_shortage(gpu);
    TRY(peers_open(gpu));
    TRY(topology_order_ring(gpu));
    schedule_table_free(&gpu->schedules);
    TRY(schedule_table_build(gpu->team->rank, gpu->team->size, gpu->fabric.ring, &gpu->schedules));
    return sendrecv_open(gpu);
}

shmccl_status routes_open(struct gpu *gpu)
{
    struct fabric *fabric = &gpu->fabric;
    /* The proofs need a schedule, and the ring's schedules need the proof of P2P. */
    TRY(schedule_table_build(gpu->team->rank, gpu->team->size, NULL, &gpu->schedules));
    fabric->is_staged = gpu->team->settings.route == ROUTE_STAGED;
    if (!fabric->is_staged)
        TRY(prove_host_routes(gpu));
    fabric->is_staged |= fabric_has_dropped(fabric, ROUTE_MAPPED) && fabric_has_dropped(fabric, ROUTE_MEMCPY);
    warn_of_faults(gpu);
    return fabric->is_staged ? open_staged(gpu) : open_with_kernels(gpu);
}
