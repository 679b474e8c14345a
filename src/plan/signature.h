/* A collective's arguments, in the form in which the ranks compare them. */
#pragma once

#include "base/coding.h"
#include "base/text.h"
#include "base/types.h"
#include "plan/choices.h"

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
    bool per_rank; /* it has a shard for each rank */
};

struct collective_traits {
    const char *name;
    bool reduces;
    struct buffer_traits input;
    struct buffer_traits output;
};

/* The start of a barrier's name goes with its header, as whole words that a monitor may read at any time. */
#define LABEL_WORDS 16

struct call_kind {
    enum collective collective;
    shmccl_dtype dtype;
    shmccl_op op;
    int root;
    bool is_uneven;
    enum algorithm algorithm;
    enum route route;
    bool is_captured;
    enum slot_format format;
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

/* In a header the kind is one word: X(field, first bit, bits). The bits from 43 up are free. */
/* clang-format off */
#define EACH_KIND_FIELD(X)                                                                  \
    X(collective, 0, 6) X(dtype, 6, 6) X(op, 12, 6) X(root, 18, 8) X(is_uneven, 26, 1)      \
    X(algorithm, 27, 6) X(route, 33, 6) X(is_captured, 39, 1) X(format, 40, 3)
/* clang-format on */

static inline uint64_t kind_encode(struct call_kind kind)
{
#define KIND_ENCODE(field, first, bits) | (uint64_t)kind.field << (first)
    return 0 EACH_KIND_FIELD(KIND_ENCODE);
}

static inline struct call_kind kind_decode(uint64_t word)
{
#define KIND_DECODE(field, first, bits) .field = word >> (first) & ((1 << (bits)) - 1),
    return (struct call_kind){EACH_KIND_FIELD(KIND_DECODE)};
}
#endif

/* Only in an uneven all-to-all do the ranks not know each other's longest shard. */
static inline bool kind_has_common_length(struct call_kind kind)
{
    return !kind.is_uneven || kind.collective != COLLECTIVE_ALL_TO_ALL;
}

/*
 * Calls match if they have the same kind and count, and their checksums add up to zero over all ranks. The
 * checksum covers the arguments that do not fit here: uneven counts, or a barrier's name.
 */
struct signature {
    struct call_kind kind;
    uint64_t count;
    uint64_t checksum;
};

/* The checksum by which all ranks check that they hold the same digest. */
static inline uint64_t checksum_of_equals(uint64_t digest, int rank, int size)
{
    return rank == 0 ? digest * (uint64_t)(1 - size) : digest;
}

struct phrase signature_name(const struct signature *signature); /* "all_gather_v" */
/* "all_reduce #812 (26214400 x float32, sum)". `label` is a barrier's name. */
struct phrase signature_describe(const struct signature *signature, uint64_t sequence, const char *label);
