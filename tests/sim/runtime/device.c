/* Choosing, waiting for and resetting a device. */
#include "runtime/call.h"
#include "runtime/capture.h"
#include "runtime/event.h"
#include "runtime/memory.h"
#include "runtime/peer.h"
#include "runtime/stream_calls.h"

static cudaError_t choose(int device)
{
    if (!is_device(device))
        return cudaErrorInvalidDevice;
    current_device = device;
    has_set_device = true;
    return cudaSuccess;
}

static cudaError_t synchronize(void)
{
    cudaError_t error = capture_check_device_wait(current_gpu());
    return error ? error : streams_wait(only_current_gpu());
}

static cudaError_t reset(void)
{
    const int gpu = current_gpu();
    cudaError_t error = synchronize();
    size_t position = 0;
    for (region *each; !error && (each = regions_next(&position, ~(REGION_ALIAS | REGION_VARIABLES)));) {
        if (each->context != gpu)
            continue;
        if (each->kind & (REGION_REGISTERED | REGION_IMPORTED))
            region_remove(each);
        else
            error = memory_free(each);
        position = 0;
    }
    if (error)
        return error;
    streams_destroy_on(gpu);
    events_destroy_on(gpu);
    peer_access_reset(gpu);
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    cudaError_t error = CALL(SET_OUTPUT(count, process.device_count));
    if (error == cudaErrorNoDevice && count)
        *count = 0;
    return error;
}

cudaError_t cudaGetDevice(int *device)
{
    return CALL(SET_OUTPUT(device, current_device));
}

cudaError_t cudaSetDevice(int device)
{
    return CALL(choose(device));
}

/* The flags choose how the host waits, and host memory is always mapped. */
cudaError_t cudaSetDeviceFlags(unsigned flags)
{
    return CALL(flags & ~cudaDeviceMask ? cudaErrorInvalidValue : cudaSuccess);
}

cudaError_t cudaDeviceSynchronize(void)
{
    return CALL(synchronize());
}

cudaError_t cudaDeviceReset(void)
{
    return CALL(reset());
}

cudaError_t cudaRuntimeGetVersion(int *version)
{
    return call_note_error(SET_OUTPUT(version, CUDART_VERSION));
}

/* It answers even if the driver is too old or has no device, and gives 0 outside gpusim. */
cudaError_t cudaDriverGetVersion(int *version)
{
    pthread_mutex_lock(&process.lock);
    process_initialize();
    return call_note_error(call_leave(SET_OUTPUT(version, (int)process.box.driver_version)));
}
