/* The algorithms and routes that a plan can name, with their words in the settings. */
#pragma once

#include <stddef.h>

enum algorithm {
    ALGORITHM_AUTO,
    ALGORITHM_RING,
    ALGORITHM_DIRECT,
    ALGORITHM_ONESHOT,
    ALGORITHM_CPU,
    ALGORITHM_COUNT
};

/* In a plan, ROUTE_AUTO stands for host buffers. */
enum route {
    ROUTE_AUTO,
    ROUTE_P2P,
    ROUTE_MAPPED,
    ROUTE_MEMCPY,
    ROUTE_STAGED,
    ROUTE_COUNT
};

static const char *const algorithm_names[] = {"auto", "ring", "direct", "oneshot", "cpu", NULL};
static const char *const route_names[] = {"auto", "p2p", "mapped", "memcpy", "staged", NULL};
