/* Picks the few ranges of sizes, each with one candidate, that cost least over all sizes. */
#pragma once

#include "plan/tuning.h"

#define MOST_CANDIDATES 128
#define MOST_TUNED_SIZES 16

struct scores {
    uint64_t sizes[MOST_TUNED_SIZES]; /* powers of two, each four times the last */
    int size_count;
    struct tuned_range candidates[MOST_CANDIDATES]; /* the first is the library's own choice */
    int candidate_count;
    double seconds[MOST_CANDIDATES][MOST_TUNED_SIZES]; /* 0 where it was not measured */
};

/*
 * Returns the setting for one collective, and each size's candidate in `picks`. It minimises the product of
 * the times, so all sizes weigh the same. A gain that could be noise neither replaces the default nor splits
 * a range. The first candidate must have a time for every size.
 */
struct tuning pick_ranges(const struct scores *scores, int most_ranges, int picks[MOST_TUNED_SIZES]);

/* The same for all tuned collectives. Those after all-reduce get fewer ranges if the text would be too long.
 */
struct tuning pick_tuning(const struct scores scores[TUNED_COLLECTIVE_COUNT],
                          int picks[TUNED_COLLECTIVE_COUNT][MOST_TUNED_SIZES]);
