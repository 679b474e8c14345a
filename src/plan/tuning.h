/*
 * The value of SHMCCL_TUNE: the plans of all-reduce by size, as in "64K:oneshot:mapped,max:direct:memcpy:1M".
 * Sizes and pieces are powers of two, so that the whole list is one word, like any other setting.
 */
#pragma once

#include "plan/settings.h"

#define TUNING_RANGES 4
/* The staged route serves all of a communicator's stream calls or none, so no range can name it. */
#define TUNED_ROUTE_COUNT ROUTE_STAGED

/* A call takes the first range that holds it, among those for its kind of buffers. */
struct tuned_range {
    uint64_t most_bytes; /* UINT64_MAX for any; 0 where the list has ended */
    enum algorithm algorithm;
    enum route route;
    bool is_on_host;
    size_t piece; /* 0 leaves it to the library */
};

struct tuned_range tuning_range(uint64_t tuning, int index);
uint64_t tuning_with(uint64_t tuning, int index, struct tuned_range range);

/* "auto" is 0. False if the text is no such list, or has a range that no call could reach. */
bool tuning_parse(const char *text, uint64_t *tuning);
struct phrase tuning_show(uint64_t tuning);

/* The largest piece that a range asks for, or 0. */
size_t tuning_largest_piece(uint64_t tuning, bool is_on_host);
