/* Seeded random numbers (SplitMix64), the same on every rank and machine. */
#pragma once

#include <stdint.h>

static inline uint64_t random_next(uint64_t *state)
{
    uint64_t bits = *state += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

/* From -1 to 1. */
static inline float random_signed(uint64_t *state)
{
    return (float)(random_next(state) >> 40) * 0x1p-23F - 1;
}
