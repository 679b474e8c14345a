/*
 * One call of any collective, as plain data, and the model of what it does: every rank has a shard for every
 * rank, which is copied or reduced there. All of it follows from the call, so that each rank can work out its
 * own answer.
 */
#pragma once

#include "support/device.h"
#include "support/random.h"
#include "support/reference.h"
#include "support/wire_reference.h"

enum collective {
    ALL_REDUCE,
    BROADCAST,
    REDUCE,
    ALL_GATHER,
    REDUCE_SCATTER,
    GATHER,
    SCATTER,
    ALL_TO_ALL,
    ALL_GATHER_V,
    REDUCE_SCATTER_V,
    ALL_TO_ALL_V,
    COLLECTIVES
};

struct call_traits {
    const char *name;
    bool reduces;
    bool sends_shards;    /* `send` has a shard for each rank, rather than one for all */
    bool receives_shards; /* and `recv` one from each */
    bool only_root_sends;
    bool only_root_receives;
    bool is_uneven;
};

extern const struct call_traits call_traits[COLLECTIVES];

struct call {
    enum collective collective;
    shmccl_dtype dtype;
    shmccl_op op; /* REFERENCE_SCALED_SUM gives each rank another factor */
    size_t count; /* in the uneven forms, the most that a shard has */
    int root;
    bool in_place;

    uint64_t seed; /* of the data and of uneven counts */
    /*
     * By default floats are such that no order of reducing them rounds. Rough ones do round, and so come out
     * right only in rank order and with one rounding of the 16-bit floats.
     */
    bool is_rough;
    /* May change an element's bits; NULL changes none. */
    uint64_t (*adjust)(const struct call *call, int from, size_t index, uint64_t bits);
    struct wire wire; /* what the communicator's setting is expected to do to a sum */

    bool has_offsets;    /* uneven shards lie in reverse order with gaps, instead of back to back */
    bool root_is_empty;  /* uneven shards from and for rank `root` are empty */
    bool unused_is_null; /* a buffer that the rank does not use, or that is empty, is given as NULL */
    unsigned send_shift; /* elements past a 256-byte boundary */
    unsigned recv_shift;
    enum memory memory;
};

/*
 * Where the shards of one rank's buffer lie, in elements. Without shards, all entries are the whole buffer.
 */
struct layout {
    size_t counts[SHMCCL_MAX_RANKS];
    size_t offsets[SHMCCL_MAX_RANKS];
    size_t total;
};

void call_send_layout(const struct call *call, int size, int rank, struct layout *layout);
void call_recv_layout(const struct call *call, int size, int rank, struct layout *layout);

/* The bits of an element of the shard that one rank has for another. They depend on all of the arguments. */
uint64_t call_input(const struct call *call, int size, int from, int to, size_t index);
double call_factor(const struct call *call, int rank);

/* Picks every field at random, except `is_rough`, `adjust`, `wire` and `memory`. Small counts are likelier.
 */
struct call call_draw(struct random *random, int size, size_t most_bytes);

/*
 * What a call needs beside its collective, type, operation, count and root. Only the uneven forms use arrays.
 */
struct call_arguments {
    const void *send;
    void *recv;
    const size_t *send_counts;
    const size_t *send_offsets;
    const size_t *recv_counts;
    const size_t *recv_offsets;
    shmccl_comm *comm;
    shmccl_stream stream;
};

/* Calls the library. The caller must have replaced REFERENCE_SCALED_SUM with a created operation. */
shmccl_status call_make(const struct call *call, const struct call_arguments *given);

struct call_text {
    char text[256];
};

struct call_text call_describe(const struct call *call);
