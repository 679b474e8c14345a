/*
 * Collectives on the staged route. The host executor walks the schedule, and each move finds its stretch of
 * the input in a host buffer and leaves its stretch of the output in another. Uploads run some moves ahead of
 * the CPU and downloads behind it, each on a stream of its own.
 *
 * That is safe in place. A schedule overwrites only input that this or an earlier move has used, and the CPU
 * has waited for the upload of that.
 */
#include "cuda/runtime/context.h"
#include "cuda/runtime/deferred_free.h"
#include "host/collective/moves.h"

#include <stdlib.h>
#include <string.h>

/* A move is at most a frame of the host executor, so this leaves room for two at least. */
static size_t ring_bytes(const struct staged *staged)
{
    return 2 * staged->host.capacity.frame_bytes;
}

shmccl_status staged_open(struct gpu *gpu)
{
    struct staged *staged = &gpu->staged;
    TRY(host_open(gpu->team, LANE_STREAM, gpu->fabric.ring, &staged->host));
    for (int index = 0; index < STAGED_DEPTH; index++) {
        CUDA_TRY(cudaEventCreateWithFlags(&staged->up.copied[index], cudaEventDisableTiming));
        CUDA_TRY(cudaEventCreateWithFlags(&staged->down.copied[index], cudaEventDisableTiming));
    }
    size_t endpoints = (size_t)ROLE_COUNT * (gpu->team->size - 1);
    size_t bytes = 2 * ring_bytes(staged) + endpoints * gpu->sendrecv.capacity.frame_bytes;
    /* Copies also work on pageable memory, only slower. */
    staged->is_pinned = CUDA_CHECK(cudaMallocHost((void **)&staged->memory, bytes)) == SHMCCL_OK;
    if (!staged->is_pinned)
        staged->memory = aligned_alloc(LINE_BYTES, bytes);
    if (!staged->memory)
        return error_system("cannot allocate %s for the staged route", phrase_bytes(bytes).text);
    staged->up.buffers = staged->memory;
    staged->down.buffers = staged->up.buffers + ring_bytes(staged);
    staged->message_buffers = staged->down.buffers + ring_bytes(staged);
    return SHMCCL_OK;
}

void staged_close(struct gpu *gpu)
{
    struct staged *staged = &gpu->staged;
    for (int index = 0; index < STAGED_DEPTH; index++) {
        if (staged->up.copied[index])
            cudaEventDestroy(staged->up.copied[index]);
        if (staged->down.copied[index])
            cudaEventDestroy(staged->down.copied[index]);
    }
    if (staged->is_pinned)
        deferred_free_host(staged->memory);
    else
        free(staged->memory);
}

/* The move's stretches of the caller's buffers. A copy onto itself needs no download. */
static struct operands find_on_device(const struct walk *walk, const struct call *call,
                                      const struct move *move)
{
    struct operands operands = moves_operands(walk, call, move);
    if (move->step->reduces || operands.output != operands.input)
        return operands;
    return (struct operands){.input = move->step->write_slot != STEP_NONE ? operands.input : NULL};
}

static char *buffer_of(const struct staged *staged, const struct staged_ring *ring, uint64_t copy)
{
    return ring->buffers + copy % staged->depth * staged->host.walk.chunk;
}

static cudaEvent_t event_of(const struct staged *staged, const struct staged_ring *ring, uint64_t copy)
{
    return ring->copied[copy % staged->depth];
}

static shmccl_status enqueue_copy(const struct staged *staged, struct staged_ring *ring, void *to,
                                  const void *from, size_t bytes, cudaStream_t stream)
{
    CUDA_TRY(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
    return CUDA_CHECK(cudaEventRecord(event_of(staged, ring, ring->copies++), stream));
}

static shmccl_status upload_ahead(struct gpu *gpu, const struct call *call)
{
    struct staged *staged = &gpu->staged;
    struct staged_ring *up = &staged->up;
    for (struct move move;
         up->copies - staged->inputs_used < staged->depth && walk_find(&staged->ahead, &move);
         walk_pass(&staged->ahead)) {
        const char *input = find_on_device(&staged->ahead, call, &move).input;
        if (input)
            TRY(enqueue_copy(staged, up, buffer_of(staged, up, up->copies), input, move.bytes,
                             gpu->copier.streams[COPY_UP]));
    }
    return SHMCCL_OK;
}

/* Leaves `state` alone if the input has not arrived, or the buffer for the output is still being read. */
static shmccl_status try_move(struct gpu *gpu, struct task *task, const struct move *move,
                              enum task_state *state)
{
    struct staged *staged = &gpu->staged;
    struct staged_ring *down = &staged->down;
    struct operands on_device = find_on_device(&staged->host.walk, task->work, move);
    bool is_ready = true;
    if (on_device.input)
        TRY(cuda_poll_event(event_of(staged, &staged->up, staged->inputs_used), &is_ready));
    if (is_ready && on_device.output && down->copies >= staged->depth)
        TRY(cuda_poll_event(event_of(staged, down, down->copies), &is_ready));
    if (!is_ready)
        return SHMCCL_OK;

    struct operands on_host = {on_device.input ? buffer_of(staged, &staged->up, staged->inputs_used) : NULL,
                               on_device.output ? buffer_of(staged, down, down->copies) : NULL};
    *state = moves_try(&staged->task, move, on_host);
    task->awaited = staged->task.awaited;
    if (*state != TASK_MOVED)
        return staged->task.status;
    staged->inputs_used += on_device.input != NULL;
    if (!on_device.output)
        return SHMCCL_OK;
    return enqueue_copy(staged, down, on_device.output, on_host.output, move->bytes,
                        gpu->copier.streams[COPY_DOWN]);
}

static shmccl_status follow_stream(struct gpu *gpu, struct call *call)
{
    cudaStream_t up = gpu->copier.streams[COPY_UP];
    TRY(chain_begin(gpu, call->stream, false));
    gpu->phase = PHASE_MOVE;
    host_prepare(&gpu->staged.host, call, &gpu->staged.task);
    TRY(chain_hand_over(gpu, call->stream, up));
    if (!call->device_factor)
        return SHMCCL_OK;
    return CUDA_CHECK(cudaMemcpyAsync(gpu->staged.up.buffers, call->device_factor,
                                      dtype_size(call->signature.kind.is.dtype), cudaMemcpyDefault, up));
}

/* Once the stream has reached the call. The previous call's downloads are then over too. */
static void begin_walk(struct staged *staged, struct call *call)
{
    if (call->device_factor) {
        uint64_t bits = 0;
        memcpy(&bits, staged->up.buffers, dtype_size(call->signature.kind.is.dtype));
        call->factor = factor_widen(bits, call->signature.kind.is.dtype);
    }
    host_begin(&staged->task);
    staged->ahead = staged->host.walk;
    staged->depth = smaller(STAGED_DEPTH, ring_bytes(staged) / staged->host.walk.chunk);
    staged->up.copies = staged->down.copies = staged->inputs_used = 0;
}

/* The host executor matches the peers' headers, and the caller's stream then waits for the downloads. */
static shmccl_status end(struct gpu *gpu, struct task *task, enum task_state *state)
{
    struct task *on_host = &gpu->staged.task;
    const struct call *call = task->work;
    *state = on_host->advance(on_host);
    task->awaited = on_host->awaited;
    if (*state != TASK_ENDED || on_host->status != SHMCCL_OK)
        return on_host->status;
    TRY(chain_hand_over(gpu, gpu->copier.streams[COPY_DOWN], call->stream));
    return chain_end(gpu, call->stream, false);
}

shmccl_status staged_advance(struct gpu *gpu, struct task *task, enum task_state *state)
{
    struct staged *staged = &gpu->staged;
    *state = TASK_BLOCKED;
    gate_nap(gpu, task);
    if (gpu->phase == PHASE_BEGIN)
        TRY(follow_stream(gpu, task->work));
    if (!staged->task.has_started) {
        bool is_reached;
        TRY(cuda_poll_stream(gpu->copier.streams[COPY_UP], &is_reached));
        if (!is_reached)
            return SHMCCL_OK;
        begin_walk(staged, task->work);
    }
    struct move move;
    if (!walk_find(&staged->host.walk, &move))
        return end(gpu, task, state);
    TRY(upload_ahead(gpu, task->work));
    return try_move(gpu, task, &move, state);
}
