/* A perceptron with one hidden layer, wrapped for data-parallel training. */
#pragma once

#include "backend.h"
#include "options.h"

#define LAYERS 2
#define PARAMETERS (2 * LAYERS) /* each layer's weights, then its biases */

struct score {
    double loss; /* summed over the rows */
    uint64_t correct;
};

struct network {
    const struct backend *backend;
    shmccl_ddp_model *model;
    struct layer layers[LAYERS];

    /* All that training changes: the values of the parameters, and then the velocity of each value. */
    float *state;
    size_t state_bytes;
    size_t starts[PARAMETERS + 1]; /* of each parameter; the last entry is that of the velocities */

    /* One batch, in the back end's memory and on the host. */
    float *pixels, *host_pixels;
    uint8_t *labels, *host_labels;
    struct row_result *results, *host_results;
};

/* Collective. Batches may have up to `most_rows` rows. */
void network_create(struct network *network, shmccl_ddp *ddp, const struct options *options, size_t inputs,
                    size_t most_rows);
void network_destroy(struct network *network);

/* Adds the batch's loss and right answers to `score`. Backward will work on its loss times `scale`. */
void network_forward(struct network *network, const struct dataset *dataset, const size_t *rows, size_t count,
                     float scale, struct score *score);
/* Adds to the gradients, and marks each as soon as it is complete. */
void network_backward(struct network *network, size_t count);
void network_descend(struct network *network, float rate);
