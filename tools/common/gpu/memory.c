#include "tools/common/loop/memory.h"
#include "cuda/runtime/runtime.h"

#include <stdio.h>

static shmccl_status allocate(size_t bytes, void **buffer)
{
    cudaError_t error = cudaMalloc(buffer, bytes + 1);
    if (error == cudaSuccess)
        return SHMCCL_OK;
    return error_set(SHMCCL_ERR_CUDA, "cannot allocate a buffer of %s on the GPU: %s",
                     phrase_bytes(bytes).text, cudaGetErrorString(error));
}

static void release(void *buffer)
{
    cudaFree(buffer);
}

static shmccl_status synchronize(const struct memory_space *memory)
{
    return CUDA_CHECK(cudaStreamSynchronize(memory->stream));
}

static shmccl_status copy(const struct memory_space *memory, void *target, const void *source, size_t bytes)
{
    CUDA_TRY(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, memory->stream));
    return synchronize(memory);
}

static void drop_graph(struct memory_space *memory)
{
    if (memory->graph)
        cudaGraphExecDestroy(memory->graph);
    memory->graph = NULL;
}

static shmccl_status begin_capture(struct memory_space *memory)
{
    drop_graph(memory);
    return CUDA_CHECK(cudaStreamBeginCapture(memory->stream, cudaStreamCaptureModeThreadLocal));
}

static shmccl_status instantiate(cudaGraph_t graph, struct memory_space *memory)
{
    cudaGraphExec_t executable;
    CUDA_TRY(cudaGraphInstantiate(&executable, graph, 0));
    memory->graph = executable;
    return SHMCCL_OK;
}

static shmccl_status end_capture(struct memory_space *memory)
{
    cudaGraph_t graph;
    CUDA_TRY(cudaStreamEndCapture(memory->stream, &graph));
    shmccl_status status = instantiate(graph, memory);
    cudaGraphDestroy(graph);
    return status;
}

static shmccl_status replay(const struct memory_space *memory)
{
    return CUDA_CHECK(cudaGraphLaunch(memory->graph, memory->stream));
}

static void close_space(struct memory_space *memory)
{
    drop_graph(memory);
    cudaStreamDestroy(memory->stream);
}

shmccl_status memory_space_open_gpu(int device, struct memory_space *memory)
{
    struct cudaDeviceProp properties;
    cudaStream_t stream;
    CUDA_TRY(cudaSetDevice(device));
    CUDA_TRY(cudaGetDeviceProperties(&properties, device));
    CUDA_TRY(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    *memory = (struct memory_space){.device = device,
                                    .stream = stream,
                                    .is_simulated = is_simulated_name(properties.name),
                                    .allocate = allocate,
                                    .release = release,
                                    .copy = copy,
                                    .synchronize = synchronize,
                                    .begin_capture = begin_capture,
                                    .end_capture = end_capture,
                                    .replay = replay,
                                    .close = close_space};
    snprintf(memory->name.text, sizeof memory->name.text, "device %d [%04x:%02x:%02x] %.200s", device,
             properties.pciDomainID, properties.pciBusID, properties.pciDeviceID, properties.name);
    return SHMCCL_OK;
}
