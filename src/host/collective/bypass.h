/*
 * Whether the root of a broadcast writes its slots with stores that bypass the cache.
 *
 * Its data goes one way, so an ordinary store must first take the line back from the readers. That is cheap
 * if the cores share a cache, and else costs more than going through memory. A scheduler or a hypervisor may
 * move the ranks at any time, so the root times both kinds of store on a few of its chunks, again and again.
 * The choice is the root's alone: it changes no plan, no wait and no bit.
 */
#pragma once

#include "plan/walk.h"

/* The time of a smaller chunk says little, and a fence after it would cost more than can be gained. */
#define BYPASS_LEAST_BYTES (4 * KIB)
/* A period begins with a trial of each kind. A trial's first chunks only undo what the other kind left. */
#define BYPASS_PERIOD_CHUNKS 1024
#define BYPASS_TRIAL_CHUNKS (3 * FRAME_COUNT)
/* Readers are slower from memory than from a shared cache, which the root's time does not show. */
#define BYPASS_LEAST_GAIN 1.25

/* Zero at first. */
struct bypass {
    bool is_on;
    uint32_t chunk;  /* within the period */
    double costs[2]; /* the sum of the timed chunks' costs, with ordinary stores and with the others */
};

/* For the next chunk. */
static inline bool bypass_is_on(const struct bypass *bypass)
{
    return bypass->is_on != (bypass->chunk / BYPASS_TRIAL_CHUNKS == 1);
}

static inline bool bypass_is_timed(const struct bypass *bypass)
{
    return bypass->chunk < 2 * BYPASS_TRIAL_CHUNKS && bypass->chunk % BYPASS_TRIAL_CHUNKS >= FRAME_COUNT;
}

/* After each chunk. `cost` is its seconds a byte, or 0 if it was not timed. */
static inline void bypass_advance(struct bypass *bypass, double cost)
{
    bypass->costs[bypass_is_on(bypass)] += cost;
    bypass->chunk = (bypass->chunk + 1) % BYPASS_PERIOD_CHUNKS;
    if (bypass->chunk == 2 * BYPASS_TRIAL_CHUNKS)
        *bypass = (struct bypass){.is_on = bypass->costs[false] > BYPASS_LEAST_GAIN * bypass->costs[true],
                                  .chunk = bypass->chunk};
}
