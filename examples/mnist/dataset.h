/* Labelled images, read from the IDX files of MNIST or Fashion-MNIST. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define CLASSES 10

struct bytes {
    void *start; /* from malloc */
    size_t length;
};

struct dataset {
    struct bytes images; /* a byte a pixel */
    struct bytes labels; /* a byte a row, below CLASSES */
};

/* Returns NULL, or what is wrong with the files. Both sets have rows, and images of one shape. */
const char *dataset_read(const char *folder, struct dataset *train, struct dataset *test);
void dataset_free(struct dataset *dataset);

static inline size_t dataset_rows(const struct dataset *dataset)
{
    return dataset->labels.length;
}

static inline size_t dataset_pixels(const struct dataset *dataset)
{
    return dataset->images.length / dataset->labels.length;
}

/* Copies out one row, with its pixels scaled to lie from 0 to 1. */
void dataset_get(const struct dataset *dataset, size_t row, float *pixels, uint8_t *label);
