/* Inner loops run along a row of the weights, so that they vectorise, and skip the inputs that are zero. */
#include "backend.h"
#include "fail.h"

#include <stdlib.h>
#include <string.h>

static shmccl_stream start(int device)
{
    (void)device;
    return SHMCCL_HOST;
}

static void stop(void)
{
}

static void copy(void *to, const void *from, size_t bytes)
{
    memcpy(to, from, bytes);
}

static void add_scaled(float *restrict sums, const float *restrict terms, float factor, size_t count)
{
    if (factor == 0)
        return;
    for (size_t i = 0; i < count; i++)
        sums[i] += factor * terms[i];
}

static void forward(const struct layer *layer, size_t rows)
{
    size_t width = layer->outputs;
    for (size_t row = 0; row < rows; row++) {
        const float *input = layer->input + row * layer->inputs;
        float *output = layer->output + row * width;
        memcpy(output, layer->biases, width * sizeof *output);
        for (size_t i = 0; i < layer->inputs; i++)
            add_scaled(output, layer->weights + i * width, input[i], width);
        for (size_t i = 0; layer->rectified && i < width; i++)
            output[i] = output[i] > 0 ? output[i] : 0;
    }
}

static void compute_loss(const struct layer *layer, const uint8_t *labels, size_t rows, float scale,
                         struct row_result *results)
{
    for (size_t row = 0; row < rows; row++)
        results[row] =
            row_loss(layer->output + row * CLASSES, labels[row], scale, layer->delta + row * CLASSES);
}

static void add_gradients(const struct layer *layer, size_t rows)
{
    size_t width = layer->outputs;
    for (size_t row = 0; row < rows; row++) {
        const float *input = layer->input + row * layer->inputs;
        const float *delta = layer->delta + row * width;
        add_scaled(layer->bias_gradient, delta, 1, width);
        for (size_t i = 0; i < layer->inputs; i++)
            add_scaled(layer->weight_gradient + i * width, delta, input[i], width);
    }
}

static void propagate(const struct layer *layer, size_t rows, float *delta_below)
{
    size_t width = layer->outputs;
    for (size_t row = 0, unit = 0; row < rows; row++) {
        for (size_t i = 0; i < layer->inputs; i++, unit++)
            delta_below[unit] = propagate_unit(layer->input[unit], layer->weights + i * width,
                                               layer->delta + row * width, width);
    }
}

static void descend(float *restrict values, float *restrict velocity, const float *restrict gradient,
                    size_t count, float rate)
{
    for (size_t i = 0; i < count; i++)
        descend_value(&values[i], &velocity[i], gradient[i], rate);
}

const struct backend cpu_backend = {
    .name = "cpu",
    .start = start,
    .stop = stop,
    .allocate = allocate,
    .release = free,
    .copy = copy,
    .forward = forward,
    .compute_loss = compute_loss,
    .add_gradients = add_gradients,
    .propagate = propagate,
    .descend = descend,
};
