/* The calls of cuda/gpu.h on an attached device. They check streams and buffers, or call a part. */
#include "cuda/runtime/counters.h"
#include "cuda/setup/parts.h"

int gpu_device(const struct gpu *gpu)
{
    return gpu->context.device;
}

size_t gpu_device_bytes(const struct gpu *gpu)
{
    return gpu->context.device_bytes;
}

const struct fabric *gpu_fabric(const struct gpu *gpu)
{
    return &gpu->context.fabric;
}

void gpu_prepare(struct gpu *gpu, struct call *call, struct task *task)
{
    collectives_prepare(&gpu->collectives, call, task);
}

void gpu_prepare_batch(struct gpu *gpu, struct gpu_batch *batch, struct task *task)
{
    gpu_sendrecv_prepare(&gpu->sendrecv, batch, task);
}

void gpu_hold_stream(struct gpu *gpu, shmccl_stream stream)
{
    hold_stream(&gpu->hold, stream, NULL);
}

void gpu_fail_dependents(struct gpu *gpu)
{
    hold_fail_dependents(&gpu->hold);
}

/* With the attached device current. */
static shmccl_status find_if_captured(cudaStream_t stream, bool *is_captured)
{
    enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    shmccl_status status = CUDA_CHECK(cudaStreamIsCapturing(stream, &capture));
    *is_captured = capture != cudaStreamCaptureStatusNone;
    if (capture == cudaStreamCaptureStatusInvalidated)
        return error_set(SHMCCL_ERR_ARGUMENT, "stream is in a capture that an earlier error has invalidated");
    return status;
}

shmccl_status gpu_check_stream(struct gpu *gpu, shmccl_stream stream, struct stream_facts *facts)
{
    bool *is_captured = &facts->is_captured;
    struct device_guard guard;
    TRY(team_propagate(gpu->context.team, device_guard_enter(gpu->context.device, &guard)));
    shmccl_status status = find_if_captured(stream, is_captured);
    /* The default streams stand for whichever device is current, so they need no check. */
    if (status == SHMCCL_OK && stream && !known_has(gpu->context.known.streams, stream))
        status = cuda_check_stream_device(stream, gpu->context.device, gpu->context.order.handover);
    if (status == SHMCCL_OK)
        known_add(gpu->context.known.streams, stream);
    device_guard_leave(&guard);
    facts->is_device_current = guard.previous == guard.device;
    /* The usual cause is a fault that has broken CUDA for this process, and the peers must hear of it. */
    TRY(status == SHMCCL_ERR_CUDA ? team_propagate(gpu->context.team, status) : status);
    const char *gating = fabric_gating_reason(&gpu->context.fabric, gpu->context.team->size,
                                              &gpu->context.team->settings, true);
    if (*is_captured && gating)
        return error_set(SHMCCL_ERR_UNSUPPORTED,
                         "stream is being captured, but calls are gated on the host, "
                         "which a graph cannot replay: %s",
                         gating);
    if (*is_captured && fabric_has_dropped(&gpu->context.fabric, ROUTE_MAPPED))
        return error_set(
            SHMCCL_ERR_UNSUPPORTED,
            "stream is being captured, but a graph needs the mapped route, which was dropped because %s",
            gpu->context.fabric.faults[ROUTE_MAPPED].text);
    return SHMCCL_OK;
}

shmccl_status gpu_check_buffer(struct gpu *gpu, const char *name, const void *buffer, bool is_captured)
{
    struct device_guard guard;
    struct cudaPointerAttributes facts;
    if (known_has(gpu->context.known.buffers, buffer))
        return SHMCCL_OK;
    TRY(team_propagate(gpu->context.team, device_guard_enter(gpu->context.device, &guard)));
    shmccl_status status = CUDA_CHECK(cudaPointerGetAttributes(&facts, buffer));
    device_guard_leave(&guard);
    /* Memory that a graph allocates does not exist until the graph runs, so only another GPU's is refused. */
    if (is_captured && (status != SHMCCL_OK || facts.type != cudaMemoryTypeDevice || facts.device < 0))
        return SHMCCL_OK;
    TRY(team_propagate(gpu->context.team, status));

    if (facts.type == cudaMemoryTypeDevice && facts.device == gpu->context.device)
        known_add(gpu->context.known.buffers, buffer);
    const char *trouble = NULL;
    if (facts.type == cudaMemoryTypeUnregistered && !gpu->reads_pageable_memory)
        trouble = "is memory that CUDA does not know; for host buffers, pass SHMCCL_HOST as the stream";
    else if (facts.type == cudaMemoryTypeHost && facts.devicePointer != buffer)
        trouble = "is the host address of registered memory; pass the one from cudaHostGetDevicePointer";
    else if (facts.type == cudaMemoryTypeDevice && facts.device != gpu->context.device &&
             !facts.devicePointer)
        trouble = "is on another GPU, which the attached one cannot address";
    else if (facts.type != cudaMemoryTypeDevice && facts.type != cudaMemoryTypeManaged &&
             !gpu->context.fabric.is_staged && fabric_has_dropped(&gpu->context.fabric, ROUTE_MAPPED))
        trouble = "is host memory, which kernels have failed to use on this machine; set SHMCCL_ROUTE=staged";
    return trouble ? error_set(SHMCCL_ERR_ARGUMENT, "%s (%p) %s", name, buffer, trouble) : SHMCCL_OK;
}

/* A stream that is held never becomes idle, so a failure ends this wait, and the caller can act on it. */
static shmccl_status await_stream_or_hold(struct gpu *gpu, shmccl_stream stream)
{
    struct patience patience = {0};
    struct awaited awaited = counters_await_nothing(&gpu->context);
    while (hold_is_in_force(&gpu->hold)) {
        bool is_idle;
        TRY(cuda_poll_stream(stream, &is_idle));
        if (is_idle)
            return SHMCCL_OK;
        hold_fail_if_blocked(&gpu->hold);
        if (team_has_failed(gpu->context.team)) {
            gpu->hold.is_seen_on_host = true;
            return SHMCCL_OK;
        }
        wait_a_while(&awaited, &patience);
    }
    return CUDA_CHECK(cudaStreamSynchronize(stream));
}

shmccl_status gpu_query(struct gpu *gpu, bool *is_idle)
{
    TRY(call_order_query(&gpu->context.order, gpu->context.device, is_idle));
    if (!*is_idle)
        hold_fail_if_blocked(&gpu->hold);
    return SHMCCL_OK;
}

shmccl_status gpu_synchronize(struct gpu *gpu, shmccl_stream stream)
{
    bool is_captured = false;
    struct device_guard guard;
    TRY(team_propagate(gpu->context.team, device_guard_enter(gpu->context.device, &guard)));
    shmccl_status status = find_if_captured(stream, &is_captured);
    if (status == SHMCCL_OK && !is_captured)
        status = await_stream_or_hold(gpu, stream);
    device_guard_leave(&guard);
    if (is_captured)
        return error_set(SHMCCL_ERR_ARGUMENT,
                         "comm_synchronize: stream is being captured, and has nothing to wait for");
    TRY(team_propagate(gpu->context.team, status));
    return team_status(gpu->context.team);
}
