#include "runtime/copy.h"

#include "runtime/call.h"
#include "runtime/region.h"
#include "runtime/submit.h"
#include "runtime/transfer.h"

#include <limits.h>

typedef struct {
    transfer_end end;
    unsigned kind; /* of its region; 0 for pageable memory */
} operand;

/* The rows and the gaps between them must lie wholly inside one region or wholly outside all. */
static bool classify(const void *pointer, size_t pitch, transfer_shape shape, operand *result)
{
    size_t size;
    if (__builtin_mul_overflow(shape.rows - 1, pitch, &size) ||
        __builtin_add_overflow(size, shape.width, &size))
        return false;
    uint64_t address = (uintptr_t)pointer;
    const region *around = region_at(pointer);
    *result = (operand){{around ? END_REGION : END_PAGEABLE, address, pitch}, around ? around->kind : 0};
    if (around)
        return region_holds(around, address, size);
    return pointer && !is_device_address(address) && !regions_overlap(address, size);
}

static bool is_host_memory(operand self)
{
    return !self.kind || self.kind & REGIONS_ON_HOST;
}

static bool can_be(operand self, bool on_device)
{
    return on_device ? self.kind != 0 : !(self.kind & REGIONS_ON_DEVICE);
}

static bool agrees_with(enum cudaMemcpyKind kind, operand to, operand from)
{
    return kind == cudaMemcpyDefault ||
           (can_be(to, kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice) &&
            can_be(from, kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice));
}

static bool returns_when_done(operand to, operand from, copy_form form)
{
    if (!to.kind || (is_host_memory(to) && is_host_memory(from)))
        return true;
    if (!from.kind)
        return to.kind == REGION_MANAGED;
    return form == COPY_SYNCHRONOUS && !(to.kind & REGIONS_ON_DEVICE && from.kind & REGIONS_ON_DEVICE);
}

static cudaError_t copy_rows(void *destination, size_t destination_pitch, const void *source,
                             size_t source_pitch, transfer_shape shape, enum cudaMemcpyKind kind,
                             cudaStream_t handle, copy_form form)
{
    if ((unsigned)kind > cudaMemcpyDefault)
        return cudaErrorInvalidMemcpyDirection;
    stream *target;
    cudaError_t error = stream_use(handle, &target);
    if (error || shape.width == 0 || shape.rows == 0)
        return error;
    operand to, from;
    if (!classify(destination, destination_pitch, shape, &to) ||
        !classify(source, source_pitch, shape, &from) || !agrees_with(kind, to, from))
        return cudaErrorInvalidValue;
    if (returns_when_done(to, from, form))
        return stream_submit_and_wait(target, transfer_create(target->gpu, to.end, from.end, shape));
    if (!from.kind && !target->capture) {
        /* Pageable memory is staged, perhaps after the stream has drained. The data lands later. */
        if (form == COPY_SYNCHRONOUS || process.box.blocking_memory_calls)
            error = stream_submit_and_wait(target, operation_create(&marker_type, target->gpu, 0));
        from.end.kind = END_STAGED;
    }
    return error ? error : stream_submit(target, transfer_create(target->gpu, to.end, from.end, shape));
}

cudaError_t copy_memory(void *destination, const void *source, size_t size, enum cudaMemcpyKind kind,
                        cudaStream_t handle, copy_form form)
{
    return copy_rows(destination, size, source, size, (transfer_shape){size, 1}, kind, handle, form);
}

/* The upper limit is cudaDevAttrMaxPitch. */
static bool is_pitch_for(size_t pitch, size_t width)
{
    return width <= pitch && pitch <= INT_MAX;
}

cudaError_t set_memory(void *destination, int value, size_t size, cudaStream_t handle, copy_form form)
{
    stream *target;
    cudaError_t error = stream_use(handle, &target);
    if (error || size == 0)
        return error;
    const transfer_shape shape = {size, 1};
    operand to;
    if (!classify(destination, size, shape, &to) || !to.kind)
        return cudaErrorInvalidValue;
    operation *work = transfer_create(target->gpu, to.end, (transfer_end){END_VALUE, value & 0xff, 0}, shape);
    bool blocks = form == COPY_SYNCHRONOUS && !(to.kind & REGIONS_ON_DEVICE);
    return blocks ? stream_submit_and_wait(target, work) : stream_submit(target, work);
}

static cudaError_t copy_between_devices(void *destination, int to, const void *source, int from, size_t size,
                                        cudaStream_t handle)
{
    if (!is_device(to) || !is_device(from))
        return cudaErrorInvalidDevice;
    return copy_memory(destination, source, size, cudaMemcpyDeviceToDevice, handle, COPY_ASYNCHRONOUS);
}

/* cudaMemcpyPeer does not block the host, but is ordered with all earlier and later work on the source, the
 * destination and the current device. */
static cudaError_t copy_in_order(void *destination, int to, const void *source, int from, size_t size)
{
    stream *legacy;
    cudaError_t error = is_device(to) && is_device(from) ? stream_use(NULL, &legacy) : cudaErrorInvalidDevice;
    if (error)
        return error;
    gpu_set gpus = 1U << legacy->gpu | 1U << process.gpu_of_device[to] | 1U << process.gpu_of_device[from];
    operation *marker = operation_create(&marker_type, legacy->gpu, 0);
    streams_precede(gpus, marker);
    stream_append(legacy, marker);
    operation_release(marker);
    error = copy_between_devices(destination, to, source, from, size, NULL);
    streams_follow(gpus, legacy->tail);
    return error;
}

cudaError_t cudaMemcpy(void *destination, const void *source, size_t size, enum cudaMemcpyKind kind)
{
    return CALL(copy_memory(destination, source, size, kind, NULL, COPY_SYNCHRONOUS));
}

cudaError_t cudaMemcpyAsync(void *destination, const void *source, size_t size, enum cudaMemcpyKind kind,
                            cudaStream_t handle)
{
    return CALL(copy_memory(destination, source, size, kind, handle, COPY_ASYNCHRONOUS));
}

cudaError_t cudaMemcpy2DAsync(void *destination, size_t destination_pitch, const void *source,
                              size_t source_pitch, size_t width, size_t height, enum cudaMemcpyKind kind,
                              cudaStream_t handle)
{
    return CALL(is_pitch_for(destination_pitch, width) && is_pitch_for(source_pitch, width)
                    ? copy_rows(destination, destination_pitch, source, source_pitch,
                                (transfer_shape){width, height}, kind, handle, COPY_ASYNCHRONOUS)
                    : cudaErrorInvalidPitchValue);
}

cudaError_t cudaMemcpyPeer(void *destination, int to, const void *source, int from, size_t size)
{
    return CALL(copy_in_order(destination, to, source, from, size));
}

cudaError_t cudaMemcpyPeerAsync(void *destination, int to, const void *source, int from, size_t size,
                                cudaStream_t handle)
{
    return CALL(copy_between_devices(destination, to, source, from, size, handle));
}

cudaError_t cudaMemset(void *destination, int value, size_t size)
{
    return CALL(set_memory(destination, value, size, NULL, COPY_SYNCHRONOUS));
}

cudaError_t cudaMemsetAsync(void *destination, int value, size_t size, cudaStream_t handle)
{
    return CALL(set_memory(destination, value, size, handle, COPY_ASYNCHRONOUS));
}
