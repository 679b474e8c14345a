/* Seeded random numbers. The same seed gives the same sequence on every rank and every machine. */
#pragma once

#include "base/hash.h"

#include <stdbool.h>

struct random {
    uint64_t state;
};

static inline uint64_t random_bits(struct random *random)
{
    random->state = hash_word(random->state, 0);
    return random->state;
}

static inline uint64_t random_below(struct random *random, uint64_t limit)
{
    return random_bits(random) % limit;
}

static inline bool random_one_in(struct random *random, uint64_t cases)
{
    return random_below(random, cases) == 0;
}
