/* The names that calls have in code built with --default-stream per-thread. */
#include "runtime/call.h"
#include "runtime/copy.h"
#include "runtime/nvcc_calls.h"

#define OWN(handle) ((handle) ? (handle) : cudaStreamPerThread)

#define VARIANT(name, parameters, body) \
    cudaError_t name parameters;        \
    cudaError_t name parameters         \
    {                                   \
        return body;                    \
    }
#define PER_THREAD(name, parameters, arguments) VARIANT(name##_ptsz, parameters, name arguments)

/* clang-format off */
VARIANT(cudaMemcpy_ptds, (void *to, const void *from, size_t size, enum cudaMemcpyKind kind),
        CALL(copy_memory(to, from, size, kind, cudaStreamPerThread, COPY_SYNCHRONOUS)))
VARIANT(cudaMemset_ptds, (void *to, int value, size_t size),
        CALL(set_memory(to, value, size, cudaStreamPerThread, COPY_SYNCHRONOUS)))
PER_THREAD(cudaMemcpyAsync, (void *to, const void *from, size_t size, enum cudaMemcpyKind kind, cudaStream_t on),
           (to, from, size, kind, OWN(on)))
PER_THREAD(cudaMemcpy2DAsync,
           (void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width, size_t height,
            enum cudaMemcpyKind kind, cudaStream_t on),
           (to, to_pitch, from, from_pitch, width, height, kind, OWN(on)))
PER_THREAD(cudaMemcpyPeerAsync,
           (void *to, int to_device, const void *from, int from_device, size_t size, cudaStream_t on),
           (to, to_device, from, from_device, size, OWN(on)))
PER_THREAD(cudaMemsetAsync, (void *to, int value, size_t size, cudaStream_t on), (to, value, size, OWN(on)))
PER_THREAD(cudaMallocAsync, (void **pointer, size_t size, cudaStream_t on), (pointer, size, OWN(on)))
PER_THREAD(cudaFreeAsync, (void *pointer, cudaStream_t on), (pointer, OWN(on)))
PER_THREAD(cudaLaunchKernel,
           (const void *stub, dim3 grid, dim3 block, void **arguments, size_t shared_bytes, cudaStream_t on),
           (stub, grid, block, arguments, shared_bytes, OWN(on)))
PER_THREAD(__cudaLaunchKernel,
           (void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared_bytes, cudaStream_t on),
           (kernel, grid, block, arguments, shared_bytes, OWN(on)))
PER_THREAD(cudaLaunchHostFunc, (cudaStream_t on, cudaHostFn_t function, void *argument),
           (OWN(on), function, argument))
PER_THREAD(cudaStreamQuery, (cudaStream_t on), (OWN(on)))
PER_THREAD(cudaStreamSynchronize, (cudaStream_t on), (OWN(on)))
PER_THREAD(cudaStreamWaitEvent, (cudaStream_t on, cudaEvent_t event, unsigned flags), (OWN(on), event, flags))
PER_THREAD(cudaEventRecord, (cudaEvent_t event, cudaStream_t on), (event, OWN(on)))
PER_THREAD(cudaEventRecordWithFlags, (cudaEvent_t event, cudaStream_t on, unsigned flags),
           (event, OWN(on), flags))
PER_THREAD(cudaStreamBeginCapture, (cudaStream_t on, enum cudaStreamCaptureMode mode), (OWN(on), mode))
PER_THREAD(cudaStreamEndCapture, (cudaStream_t on, cudaGraph_t *graph), (OWN(on), graph))
PER_THREAD(cudaStreamIsCapturing, (cudaStream_t on, enum cudaStreamCaptureStatus *status), (OWN(on), status))
PER_THREAD(cudaGraphLaunch, (cudaGraphExec_t graph, cudaStream_t on), (graph, OWN(on)))
/* clang-format on */
