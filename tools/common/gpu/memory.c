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

static shmccl_status synchronize(const struct place *place)
{
    return CUDA_CHECK(cudaStreamSynchronize(place->stream));
}

static shmccl_status copy(const struct place *place, void *target, const void *source, size_t bytes)
{
    CUDA_TRY(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, place->stream));
    return synchronize(place);
}

static void drop_graph(struct place *place)
{
    if (place->graph)
        cudaGraphExecDestroy(place->graph);
    place->graph = NULL;
}

static shmccl_status begin_capture(struct place *place)
{
    drop_graph(place);
    return CUDA_CHECK(cudaStreamBeginCapture(place->stream, cudaStreamCaptureModeThreadLocal));
}

static shmccl_status instantiate(cudaGraph_t graph, struct place *place)
{
    cudaGraphExec_t executable;
    CUDA_TRY(cudaGraphInstantiate(&executable, graph, 0));
    place->graph = executable;
    return SHMCCL_OK;
}

static shmccl_status end_capture(struct place *place)
{
    cudaGraph_t graph;
    CUDA_TRY(cudaStreamEndCapture(place->stream, &graph));
    shmccl_status status = instantiate(graph, place);
    cudaGraphDestroy(graph);
    return status;
}

static shmccl_status replay(const struct place *place)
{
    return CUDA_CHECK(cudaGraphLaunch(place->graph, place->stream));
}

static void close_place(struct place *place)
{
    drop_graph(place);
    cudaStreamDestroy(place->stream);
}

shmccl_status place_open_gpu(int device, struct place *place)
{
    struct cudaDeviceProp properties;
    cudaStream_t stream;
    CUDA_TRY(cudaSetDevice(device));
    CUDA_TRY(cudaGetDeviceProperties(&properties, device));
    CUDA_TRY(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    *place = (struct place){.device = device,
                            .stream = stream,
                            .is_simulated = is_simulated_name(properties.name),
                            .allocate = allocate,
                            .release = release,
                            .copy = copy,
                            .synchronize = synchronize,
                            .begin_capture = begin_capture,
                            .end_capture = end_capture,
                            .replay = replay,
                            .close = close_place};
    snprintf(place->name.text, sizeof place->name.text, "device %d [%04x:%02x:%02x] %.200s", device,
             properties.pciDomainID, properties.pciBusID, properties.pciDeviceID, properties.name);
    return SHMCCL_OK;
}
