/* Where each gradient lies, and the order in which buckets travel. Equal descriptions give equal layouts. */
#pragma once

#include <shmccl/shmccl.h>

/* A parameter or a buffer. */
struct tensor {
    char *name;
    void *values;
    size_t count;
    shmccl_dtype dtype;
};

struct tensor_list {
    struct tensor *items;
    int count;
    size_t capacity;
    size_t bytes; /* of all their values */
};

static inline size_t tensor_bytes(const struct tensor *tensor)
{
    return tensor->count * shmccl_dtype_size(tensor->dtype);
}

/* Gradients of one type, back to back but for the padding that aligns them. */
struct bucket {
    shmccl_dtype dtype;
    size_t offset; /* among all gradients */
    size_t bytes;
    int members;
    int ready;           /* members marked in this pass */
    struct bucket *next; /* in the order of sending */
};

struct gradient_location {
    struct bucket *bucket;
    size_t offset; /* in the bucket */
};

struct buckets {
    struct bucket *all;
    size_t count;
    struct bucket *first;                /* the first to be sent */
    struct gradient_location *locations; /* one for each parameter */
    size_t bytes;
};

/*
 * Fills buckets from the last parameter to the first, and orders them as a backward pass would complete them.
 * Call buckets_free even if it fails.
 */
shmccl_status buckets_lay_out(const struct tensor_list *parameters, size_t bucket_bytes,
                              struct buckets *buckets);
void buckets_free(struct buckets *buckets);
