/* Calls of the CUDA runtime that leave the caller's device and last-error slot as they were. */
#pragma once

#include "base/error.h"

#include <cuda_runtime_api.h>
#include <stdbool.h>

/*
 * Records the failure of `call` (its text; the arguments are left out), and takes it off the thread's
 * last-error slot, where the caller would find it later and take it for its own.
 */
void cuda_record(cudaError_t error, const char *call) __attribute__((cold));

static inline shmccl_status cuda_status(cudaError_t error, const char *call)
{
    if (error == cudaSuccess)
        return SHMCCL_OK;
    cuda_record(error, call);
    return SHMCCL_ERR_CUDA;
}

#define CUDA_CHECK(call) cuda_status(call, #call)
#define CUDA_TRY(call) TRY(cuda_status(call, #call))

/* Makes `device` current. After success, device_guard_leave puts the caller's device back. */
struct device_guard {
    int device;
    int previous;
    bool had_context; /* else `previous` is only the default, which the thread may never use */
};

shmccl_status device_guard_enter(int device, struct device_guard *guard);
void device_guard_leave(const struct device_guard *guard);

/* With `device` current: an argument error if `stream` is another's. It may record `spare`, an event of
 * `device`. */
shmccl_status cuda_check_stream_device(cudaStream_t stream, int device, cudaEvent_t spare);

/* Streams of the highest priority, not synchronised with the default stream, and events without timing. */
shmccl_status cuda_create_streams(cudaStream_t *streams, int count);
shmccl_status cuda_create_events(cudaEvent_t *events, int count);
/* These stop at the first that is NULL. */
void cuda_destroy_streams(const cudaStream_t *streams, int count);
void cuda_destroy_events(const cudaEvent_t *events, int count);

/* A function of the driver, in the form that it had in `version`. NULL if it is missing. */
void *cuda_find_in_driver(const char *name, unsigned version);

/* A query also makes the driver start work that it has deferred. Polling memory does not. */
shmccl_status cuda_poll_stream(cudaStream_t stream, bool *is_idle);
shmccl_status cuda_poll_event(cudaEvent_t event, bool *is_complete);

/*
 * Runs `work` on a thread of its own with `device` current, and returns its status and message. Calls that
 * are expected to fail then leave the caller's last-error slot alone, and none disturbs a capture in
 * progress.
 */
shmccl_status cuda_run_on_thread(int device, shmccl_status (*work)(void *), void *argument);
