#include "cuda/runtime/runtime.h"

#include "base/self.h"
#include "base/text.h"

#include <cudaTypedefs.h>
#include <string.h>

void cuda_record(cudaError_t error, const char *call)
{
    (void)cudaGetLastError();
    error_record("%.*s failed: %s (CUDA error %d)", (int)strcspn(call, "("), call, cudaGetErrorString(error),
                 (int)error);
}

/*
 * The program may have loaded a libcudart.so.12 from before 12.5, which lacks the call by version. The older
 * call gives a function in the form of the runtime's own version, and none that we use has changed
 * since 12.0.
 */
#if CUDART_VERSION >= 12050
#pragma weak cudaGetDriverEntryPointByVersion
#endif

static cudaError_t find_entry_point(const char *name, unsigned version, void **function,
                                    enum cudaDriverEntryPointQueryResult *found)
{
#if CUDART_VERSION >= 12050
    if (cudaGetDriverEntryPointByVersion)
        return cudaGetDriverEntryPointByVersion(name, function, version, cudaEnableLegacyStream, found);
#endif
    (void)version;
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    return cudaGetDriverEntryPoint(name, function, cudaEnableLegacyStream, found);
#pragma GCC diagnostic pop
}

void *cuda_find_in_driver(const char *name, unsigned version)
{
    void *function = NULL;
    enum cudaDriverEntryPointQueryResult found = cudaDriverEntryPointSymbolNotFound;
    cudaError_t error = find_entry_point(name, version, &function, &found);
    if (error != cudaSuccess)
        (void)cudaGetLastError();
    return error == cudaSuccess && found == cudaDriverEntryPointSuccess ? function : NULL;
}

static PFN_cuCtxGetCurrent_v4000 get_context;
static PFN_cuCtxSetCurrent_v4000 set_context;
static PFN_cuStreamGetCtx_v9020 get_stream_context;
static pthread_once_t once = PTHREAD_ONCE_INIT;

static void find_context_calls(void)
{
    get_context = cuda_find_in_driver("cuCtxGetCurrent", 4000);
    set_context = cuda_find_in_driver("cuCtxSetCurrent", 4000);
    get_stream_context = cuda_find_in_driver("cuStreamGetCtx", 9020);
}

static bool has_context(void)
{
    CUcontext context = NULL;
    pthread_once(&once, find_context_calls);
    return !get_context || !set_context || get_context(&context) != CUDA_SUCCESS || context;
}

shmccl_status device_guard_enter(int device, struct device_guard *guard)
{
    guard->device = device;
    CUDA_TRY(cudaGetDevice(&guard->previous));
    if (guard->previous == device)
        return SHMCCL_OK;
    guard->had_context = has_context();
    return CUDA_CHECK(cudaSetDevice(device));
}

void device_guard_leave(const struct device_guard *guard)
{
    if (guard->previous == guard->device)
        return;
    /* cudaSetDevice would make a context there, at hundreds of MiB of that GPU's memory for each rank. */
    int current = -1;
    if (!guard->had_context && set_context(NULL) == CUDA_SUCCESS && cudaGetDevice(&current) == cudaSuccess &&
        current == guard->previous)
        return;
    if (cudaSetDevice(guard->previous) != cudaSuccess)
        (void)cudaGetLastError();
}

/* cudaStreamGetDevice would not do: it is missing before CUDA 12.8, and is refused during a capture. */
static bool is_in_current_context(cudaStream_t stream)
{
    CUcontext current = NULL;
    CUcontext streams = NULL;
    pthread_once(&once, find_context_calls);
    return get_context && get_stream_context && get_context(&current) == CUDA_SUCCESS &&
           get_stream_context(stream, &streams) == CUDA_SUCCESS && streams == current;
}

/* Another context may be on the same GPU and serve as well, so a record of the event decides. */
shmccl_status cuda_check_stream_device(cudaStream_t stream, int device, cudaEvent_t spare)
{
    cudaError_t error = is_in_current_context(stream) ? cudaSuccess : cudaEventRecord(spare, stream);
    shmccl_status status = cuda_status(error, "cudaEventRecord");
    if (error != cudaErrorInvalidResourceHandle)
        return status;
    return error_set(
        SHMCCL_ERR_ARGUMENT,
        "stream (%p) belongs to another GPU than device %d; call cudaSetDevice(%d) before creating it",
        (void *)stream, device, device);
}

shmccl_status cuda_create_streams(cudaStream_t *streams, int count)
{
    int least;
    int greatest;
    CUDA_TRY(cudaDeviceGetStreamPriorityRange(&least, &greatest));
    for (int index = 0; index < count; index++)
        CUDA_TRY(cudaStreamCreateWithPriority(&streams[index], cudaStreamNonBlocking, greatest));
    return SHMCCL_OK;
}

shmccl_status cuda_create_events(cudaEvent_t *events, int count)
{
    for (int index = 0; index < count; index++)
        CUDA_TRY(cudaEventCreateWithFlags(&events[index], cudaEventDisableTiming));
    return SHMCCL_OK;
}

void cuda_destroy_streams(const cudaStream_t *streams, int count)
{
    for (int index = 0; index < count && streams[index]; index++)
        cudaStreamDestroy(streams[index]);
}

void cuda_destroy_events(const cudaEvent_t *events, int count)
{
    for (int index = 0; index < count && events[index]; index++)
        cudaEventDestroy(events[index]);
}

static shmccl_status check_query(cudaError_t error, const char *call, bool *is_complete)
{
    *is_complete = error == cudaSuccess;
    if (error != cudaErrorNotReady)
        return cuda_status(error, call);
    if (cudaPeekAtLastError() == cudaErrorNotReady)
        (void)cudaGetLastError();
    return SHMCCL_OK;
}

shmccl_status cuda_poll_stream(cudaStream_t stream, bool *is_idle)
{
    return check_query(cudaStreamQuery(stream), "cudaStreamQuery", is_idle);
}

shmccl_status cuda_poll_event(cudaEvent_t event, bool *is_complete)
{
    return check_query(cudaEventQuery(event), "cudaEventQuery", is_complete);
}

struct thread_job {
    int device;
    shmccl_status (*work)(void *);
    void *argument;
    shmccl_status status;
    char message[ERROR_TEXT_BYTES];
};

static shmccl_status do_job(struct thread_job *job)
{
    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    CUDA_TRY(cudaSetDevice(job->device));
    CUDA_TRY(cudaThreadExchangeStreamCaptureMode(&mode));
    return job->work(job->argument);
}

static void *run_job(void *argument)
{
    struct thread_job *job = argument;
    job->status = do_job(job);
    struct text message = text_over(job->message, sizeof job->message);
    text_add(&message, "%s", shmccl_last_error());
    return NULL;
}

shmccl_status cuda_run_on_thread(int device, shmccl_status (*work)(void *), void *argument)
{
    struct thread_job job = {.device = device, .work = work, .argument = argument};
    pthread_t thread;
    TRY(self_start_thread("shmccl-cuda", run_job, &job, &thread));
    pthread_join(thread, NULL);
    return job.status == SHMCCL_OK ? SHMCCL_OK : error_set(job.status, "%s", job.message);
}
