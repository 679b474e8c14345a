/* One call of a collective, and what nccl-tests means by its size and its bandwidths. */
#pragma once

#include "plan/signature.h"

/* Beside the library's collectives: each rank sends to the next and receives from the one before. */
#define COLLECTIVE_SENDRECV COLLECTIVE_COUNT
#define OPERATION_KINDS (COLLECTIVE_COUNT + 1)

struct operation {
    enum collective collective;
    shmccl_dtype dtype;
    shmccl_op op;
    int root;
    size_t count; /* as the library's call takes it */
    bool is_in_place;
    bool is_captured; /* in a graph, which may change its plan */
    void *send;
    void *recv;
};

const struct collective_traits *operation_traits(const struct operation *operation);
bool operation_has_root(const struct operation *operation);
bool operation_can_be_in_place(const struct operation *operation);

/* Sets the count for a message of at most `bytes`. Each rank's shard is a multiple of 16 bytes. */
void operation_resize(struct operation *operation, uint64_t bytes, int size);
/* The size of the message, which is that of the larger buffer. */
uint64_t operation_bytes(const struct operation *operation, int size);
/* Bus bandwidth over algorithm bandwidth: the share of the message that a ring sends over each link. */
double operation_bus_factor(const struct operation *operation, int size);
