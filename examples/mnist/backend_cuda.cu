/* Plain kernels, a thread for each result. They add in the same order as the CPU back end. */
#include "backend.h"
#include "fail.h"

#include <cuda_runtime.h>

namespace
{

constexpr unsigned threads_per_block = 128;

cudaStream_t stream;

void check_cuda(cudaError_t error, const char *doing)
{
    if (error != cudaSuccess)
        fail("%s: %s", doing, cudaGetErrorString(error));
}

template <typename Body> __global__ void run_each(size_t count, Body body)
{
    size_t index = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
    if (index < count)
        body(index);
}

/* Runs body(0) to body(count - 1) on the stream. */
template <typename Body> void for_each(size_t count, Body body)
{
    unsigned blocks = (count + threads_per_block - 1) / threads_per_block;
    run_each<<<blocks, threads_per_block, 0, stream>>>(count, body);
    check_cuda(cudaGetLastError(), "launching a kernel");
}

shmccl_stream start(int device)
{
    check_cuda(cudaSetDevice(device), "choosing the GPU");
    check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "making a stream");
    return stream;
}

void stop()
{
    check_cuda(cudaStreamDestroy(stream), "destroying the stream");
}

void *allocate_on_device(size_t bytes)
{
    void *memory;
    check_cuda(cudaMalloc(&memory, bytes), "allocating GPU memory");
    return memory;
}

void release(void *memory)
{
    check_cuda(cudaFree(memory), "freeing GPU memory");
}

void copy(void *to, const void *from, size_t bytes)
{
    check_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "copying to or from the GPU");
    check_cuda(cudaStreamSynchronize(stream), "waiting for the GPU");
}

void forward(const layer *given, size_t rows)
{
    for_each(rows * given->outputs, [layer = *given] __device__(size_t index) {
        const float *input = layer.input + index / layer.outputs * layer.inputs;
        size_t column = index % layer.outputs;
        float sum = layer.biases[column];
        for (size_t i = 0; i < layer.inputs; i++)
            sum += input[i] * layer.weights[i * layer.outputs + column];
        layer.output[index] = layer.rectified ? fmaxf(sum, 0) : sum;
    });
}

void compute_loss(const layer *given, const uint8_t *labels, size_t rows, float scale, row_result *results)
{
    for_each(rows, [=, layer = *given] __device__(size_t row) {
        results[row] =
            row_loss(layer.output + row * CLASSES, labels[row], scale, layer.delta + row * CLASSES);
    });
}

void add_gradients(const layer *given, size_t rows)
{
    for_each(given->outputs, [=, layer = *given] __device__(size_t column) {
        float sum = layer.bias_gradient[column];
        for (size_t row = 0; row < rows; row++)
            sum += layer.delta[row * layer.outputs + column];
        layer.bias_gradient[column] = sum;
    });
    for_each(given->inputs * given->outputs, [=, layer = *given] __device__(size_t index) {
        const float *inputs = layer.input + index / layer.outputs;
        const float *deltas = layer.delta + index % layer.outputs;
        float sum = layer.weight_gradient[index];
        for (size_t row = 0; row < rows; row++)
            sum += inputs[row * layer.inputs] * deltas[row * layer.outputs];
        layer.weight_gradient[index] = sum;
    });
}

void propagate(const layer *given, size_t rows, float *delta_below)
{
    for_each(rows * given->inputs, [=, layer = *given] __device__(size_t unit) {
        const float *weights = layer.weights + unit % layer.inputs * layer.outputs;
        const float *deltas = layer.delta + unit / layer.inputs * layer.outputs;
        delta_below[unit] = propagate_unit(layer.input[unit], weights, deltas, layer.outputs);
    });
}

void descend(float *values, float *velocity, const float *gradient, size_t count, float rate)
{
    for_each(count, [=] __device__(size_t i) { descend_value(&values[i], &velocity[i], gradient[i], rate); });
}

} // namespace

const backend cuda_backend = {
    "cuda",  start,        stop,          allocate_on_device, release, copy,
    forward, compute_loss, add_gradients, propagate,          descend,
};
