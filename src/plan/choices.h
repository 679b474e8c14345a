/* The algorithms and routes that a plan can name, with their words in the settings. */
#pragma once

#include "base/coding.h"

#include <stdbool.h>
#include <stddef.h>

enum algorithm {
    ALGORITHM_AUTO,
    ALGORITHM_RING,
    ALGORITHM_DIRECT,
    ALGORITHM_ONESHOT,
    ALGORITHM_CPU,
    ALGORITHM_PAIRS,
    ALGORITHM_RELAY,
    ALGORITHM_COUNT
};

/* In a plan, ROUTE_AUTO stands for host buffers. */
enum route {
    ROUTE_AUTO,
    ROUTE_P2P,
    ROUTE_MAPPED,
    ROUTE_MEMCPY,
    ROUTE_MIXED,
    ROUTE_STAGED,
    ROUTE_COUNT
};

/* Whether copy engines write its slots, in the channels of serial schedules. */
static inline bool route_has_copies(enum route route)
{
    return route == ROUTE_MEMCPY || route == ROUTE_MIXED;
}

static const char *const algorithm_names[] = {"auto", "ring",  "direct", "oneshot",
                                              "cpu",  "pairs", "relay",  NULL};
static const char *const route_names[] = {"auto", "p2p", "mapped", "memcpy", "mixed", "staged", NULL};
static const char *const format_names[] = {WIRE_NAMES, "bfloat16"};
