/*
 * SHMCCL_TUNE: plans by size, as in "64K:oneshot:mapped,max:direct:memcpy:1M,all_gather:max:direct:mixed". A
 * collective's name holds for the ranges from there on, and those before any name are all-reduce's.
 */
#pragma once

#include "base/numbers.h"
#include "base/text.h"
#include "plan/signature.h"

#define TUNING_RANGES 4 /* of each collective */
#define TUNED_COLLECTIVE_COUNT 3
#define LARGEST_PIECE (64 * MIB)
/* The staged route serves all of a communicator's stream calls or none, so no range can name it. */
#define TUNED_ROUTE_COUNT ROUTE_STAGED

static const enum collective tuned_collectives[TUNED_COLLECTIVE_COUNT] = {
    COLLECTIVE_ALL_REDUCE, COLLECTIVE_ALL_GATHER, COLLECTIVE_REDUCE_SCATTER};

/*
 * A call takes the first range for its collective and its kind of buffers that holds its larger buffer. Sizes
 * are powers of two. The fields are narrow, since ranks exchange all their settings as one payload.
 */
struct tuned_range {
    uint64_t most_bytes; /* UINT64_MAX for any */
    uint32_t piece;      /* 0 leaves it to the library */
    uint8_t collective;
    uint8_t algorithm;
    uint8_t route;
    bool is_on_host;
};

struct tuning {
    int count; /* 0 for "auto" */
    struct tuned_range ranges[TUNED_COLLECTIVE_COUNT * TUNING_RANGES];
};

/* False if the text is no such list, is too long, or has a range that no call could reach. */
bool tuning_parse(const char *text, struct tuning *tuning);
struct phrase tuning_show(const struct tuning *tuning);
/* Whether tuning_show can show all of it. */
bool tuning_fits(const struct tuning *tuning);
