/* What a collective is, in the few words that ranks compare. */
#pragma once

#include "base/types.h"
#include "plan/settings.h"

enum collective {
    COLLECTIVE_ALL_REDUCE,
    COLLECTIVE_BROADCAST,
    COLLECTIVE_REDUCE,
    COLLECTIVE_ALL_GATHER,
    COLLECTIVE_REDUCE_SCATTER,
    COLLECTIVE_GATHER,
    COLLECTIVE_SCATTER,
    COLLECTIVE_ALL_TO_ALL,
    COLLECTIVE_BARRIER, /* its count is the length of its name */
    COLLECTIVE_COUNT
};

/* One of a collective's two buffers. */
struct buffer_traits {
    bool root_only;
    bool per_rank; /* it has a piece for each rank */
};

struct collective_traits {
    const char *name;
    bool reduces;
    struct buffer_traits input;
    struct buffer_traits output;
};

#ifndef __cplusplus
/* In the header, so that the traits of a known collective are constants. */
static const struct collective_traits collective_traits[COLLECTIVE_COUNT] = {
    [COLLECTIVE_ALL_REDUCE] = {"all_reduce", .reduces = true},
    [COLLECTIVE_BROADCAST] = {"broadcast", .input.root_only = true},
    [COLLECTIVE_REDUCE] = {"reduce", .reduces = true, .output.root_only = true},
    [COLLECTIVE_ALL_GATHER] = {"all_gather", .output.per_rank = true},
    [COLLECTIVE_REDUCE_SCATTER] = {"reduce_scatter", .reduces = true, .input.per_rank = true},
    [COLLECTIVE_GATHER] = {"gather", .output = {.root_only = true, .per_rank = true}},
    [COLLECTIVE_SCATTER] = {"scatter", .input = {.root_only = true, .per_rank = true}},
    [COLLECTIVE_ALL_TO_ALL] = {"all_to_all", .input.per_rank = true, .output.per_rank = true},
    [COLLECTIVE_BARRIER] = {"barrier", .reduces = false},
};

static inline bool collective_has_root(enum collective collective)
{
    return collective_traits[collective].input.root_only || collective_traits[collective].output.root_only;
}
#endif

/* The start of a barrier's name goes with its header, as whole words that a monitor may read at any time. */
#define LABEL_WORDS 16

union call_kind {
    uint64_t bits;
    struct {
        uint8_t collective;
        uint8_t dtype;
        uint8_t op;
        uint8_t root;
        uint8_t is_uneven;
        uint8_t algorithm;
        uint8_t route; /* ROUTE_AUTO on the host */
        uint8_t is_captured;
    } is;
};

/*
 * Calls match if they have the same kind and count, and their balances add up to zero over all ranks. The
 * balance is a digest of what does not fit here: uneven counts, or a barrier's name.
 */
struct signature {
    union call_kind kind;
    uint64_t count;
    uint64_t checksum;
};

/* The balance by which all ranks check that they hold the same digest. */
static inline uint64_t checksum_of_equals(uint64_t digest, int rank, int size)
{
    return rank == 0 ? digest * (uint64_t)(1 - size) : digest;
}

struct phrase signature_name(const struct signature *signature); /* "all_gather_v" */
/* "all_reduce #812 (26214400 x float32, sum)". `label` is a barrier's name. */
struct phrase signature_describe(const struct signature *signature, uint64_t sequence, const char *label);
