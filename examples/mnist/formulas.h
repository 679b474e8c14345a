/* The formulas for one row or one value, which both back ends share. */
#pragma once

#include "dataset.h"

#include <math.h>

#ifdef __CUDACC__
#define FORMULA static inline __host__ __device__
#else
#define FORMULA static inline
#endif

#define MOMENTUM 0.9F
#define WEIGHT_DECAY 1e-4F

struct row_result {
    float loss;
    int correct;
};

/* Softmax and cross-entropy. */
FORMULA struct row_result row_loss(const float *logits, int label, float scale, float *delta)
{
    int best = 0;
    for (int i = 1; i < CLASSES; i++) {
        if (logits[i] > logits[best])
            best = i;
    }
    float sum = 0;
    for (int i = 0; i < CLASSES; i++) {
        delta[i] = expf(logits[i] - logits[best]);
        sum += delta[i];
    }
    for (int i = 0; i < CLASSES; i++)
        delta[i] = (delta[i] / sum - (float)(i == label)) * scale;
    struct row_result result = {logf(sum) + (logits[best] - logits[label]), best == label};
    return result;
}

/* The delta of a rectified unit, from the weights that leave it and the deltas that they lead to. */
FORMULA float propagate_unit(float activation, const float *weights, const float *deltas, size_t count)
{
    float sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += weights[i] * deltas[i];
    return activation > 0 ? sum : 0;
}

/* Gradient descent with momentum. */
FORMULA void descend_value(float *value, float *velocity, float gradient, float rate)
{
    *velocity = MOMENTUM * *velocity + (gradient + WEIGHT_DECAY * *value);
    *value -= rate * *velocity;
}
