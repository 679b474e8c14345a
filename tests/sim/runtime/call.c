#include "runtime/call.h"

#include "runtime/engine.h"
#include "runtime/unknown_calls.h"

#include <inttypes.h>
#include <string.h>

static _Thread_local cudaError_t last_error, entry_error;
static _Thread_local const char *current_call;
static _Thread_local bool is_forbidden;
static uint64_t counted_calls;

static cudaError_t injected_error(void)
{
    const char *only = process.box.fail_call_name;
    if ((*only && strcmp(only, current_call) != 0) || ++counted_calls != process.box.fail_call)
        return cudaSuccess;
    cudaError_t error = process.box.fail_call_error;
    report("call %" PRIu64 ", %s, fails with %s as asked", counted_calls, current_call,
           cudaGetErrorName(error));
    if (error >= cudaErrorIllegalAddress && error <= cudaErrorLaunchFailure)
        engine_set_sticky_error(error);
    return error;
}

static cudaError_t check_entry(void)
{
    cudaError_t error = process_initialize();
    if (error)
        return error;
    if (is_forbidden)
        return violation(cudaErrorNotPermitted, "a host function called %s; it may not call CUDA",
                         current_call);
    process.run->gpus[current_gpu()].runtime_calls++;
    return process.sticky_error ? process.sticky_error : injected_error();
}

bool call_enter(const char *name)
{
    pthread_mutex_lock(&process.lock);
    current_call = name;
    entry_error = check_entry();
    if (entry_error)
        pthread_mutex_unlock(&process.lock);
    return !entry_error;
}

cudaError_t call_leave(cudaError_t result)
{
    pthread_mutex_unlock(&process.lock);
    return result;
}

cudaError_t call_entry_error(void)
{
    return entry_error;
}

cudaError_t call_note_error(cudaError_t result)
{
    if (result && result != cudaErrorNotReady)
        last_error = result;
    return result;
}

const char *call_name(void)
{
    return current_call;
}

void call_forbid_on_this_thread(void)
{
    is_forbidden = true;
}

uint64_t call_count(void)
{
    return counted_calls;
}

void call_restart_count(void)
{
    counted_calls = 0;
}

cudaError_t cudaPeekAtLastError(void)
{
    pthread_mutex_lock(&process.lock);
    return call_leave(process.sticky_error ? process.sticky_error : last_error);
}

cudaError_t cudaGetLastError(void)
{
    cudaError_t error = cudaPeekAtLastError();
    last_error = cudaSuccess;
    return error;
}

int refuse_unknown_call(const char *name)
{
    return call_note_error(NAMED_CALL(name, violation(cudaErrorNotSupported, "%s is not simulated", name)));
}
