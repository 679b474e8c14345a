/*
 * A call's buffers, filled with symbols that say where their contents came from. What each output must hold
 * is worked out from the meaning of the collective, without looking at any schedule.
 */
#pragma once

#include "plan/call.h"

/* One symbol stands for this many bytes, so a shard can end in the middle of a line. */
#define CELL_BYTES (LINE_BYTES / 2)

struct symbol {
    uint64_t ranks; /* whose inputs are in it; none in junk */
    uint32_t call;
    uint16_t cell; /* its place in those inputs */
    uint8_t shard;
    uint8_t finishes : 4;
    uint8_t is_out_of_order : 1; /* it was not combined in one go, in rank order */
};

/* A call as all ranks make it. */
struct test_call {
    struct call_kind kind;
    uint32_t cells; /* the count; in an uneven call, the largest count */
    uint64_t seed;  /* of the uneven counts */
    bool is_in_place;
};

/* One rank's memory. Both buffers lie in it. */
struct memory {
    struct symbol *cells;
    struct symbol *wanted; /* what it must hold after the call */
    int8_t *channels;      /* the channel that touched each cell, or -1 */
    size_t length;
    size_t input;
    size_t output;
};

/* Lays out the buffers for call number `serial`, and fills in `call` as the argument checks would. */
void memory_prepare(struct memory *memory, const struct test_call *order, uint32_t serial, int rank, int size,
                    struct call *call);
void memory_free(struct memory *memory);

/* These return NULL, or what is wrong. */
const char *memory_verify(const struct memory *memory, bool needs_rank_order);
const char *symbol_combine(struct symbol *sum, struct symbol next);
