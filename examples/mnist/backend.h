/* The arithmetic of a perceptron, on the CPU or on a GPU. All pointers are to the back end's own memory. */
#pragma once

#include "formulas.h"

#include <shmccl/shmccl.h>

#include <stdbool.h>

/* output = input * weights + biases. Matrices are stored row by row. */
struct layer {
    size_t inputs;
    size_t outputs;
    bool rectified;
    float *weights; /* inputs x outputs */
    float *biases;
    float *weight_gradient;
    float *bias_gradient;
    const float *input; /* rows x inputs */
    float *output;      /* rows x outputs */
    float *delta;       /* the gradient of the output before it is rectified */
};

struct backend {
    const char *name;
    shmccl_stream (*start)(int device); /* returns the stream that orders the calls below */
    void (*stop)(void);

    void *(*allocate)(size_t bytes);
    void (*release)(void *memory);
    void (*copy)(void *to, const void *from, size_t bytes); /* to or from the host; waits */

    void (*forward)(const struct layer *layer, size_t rows);
    /*
     * Computes the loss of each row of the last layer, and sets the row's delta to that of the loss times
     * `scale`.
     */
    void (*compute_loss)(const struct layer *layer, const uint8_t *labels, size_t rows, float scale,
                         struct row_result *results);
    void (*add_gradients)(const struct layer *layer, size_t rows);
    /* Works out the delta of the rectified layer below. */
    void (*propagate)(const struct layer *layer, size_t rows, float *delta_below);
    void (*descend)(float *values, float *velocity, const float *gradient, size_t count, float rate);
};

#ifdef __cplusplus
extern "C" {
#endif

extern const struct backend cpu_backend;
extern const struct backend cuda_backend;

#ifdef __cplusplus
}
#endif
