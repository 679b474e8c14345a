/* SHMCCL_TUNE: the plans of all-reduce by size, as in "64K:oneshot:mapped,max:direct:memcpy:1M". */
#pragma once

#include "base/numbers.h"
#include "base/text.h"
#include "plan/choices.h"

#define TUNING_RANGES 4
#define LARGEST_PIECE (64 * MIB)
/* The staged route serves all of a communicator's stream calls or none, so no range can name it. */
#define TUNED_ROUTE_COUNT ROUTE_STAGED

/* A call takes the first range for its kind of buffers that holds it. Sizes are powers of two. */
struct tuned_range {
    uint64_t most_bytes; /* UINT64_MAX for any */
    enum algorithm algorithm;
    enum route route;
    bool is_on_host;
    size_t piece; /* 0 leaves it to the library */
};

struct tuning {
    int count; /* 0 for "auto" */
    struct tuned_range ranges[TUNING_RANGES];
};

/* False if the text is no such list, or has a range that no call could reach. */
bool tuning_parse(const char *text, struct tuning *tuning);
struct phrase tuning_show(const struct tuning *tuning);
