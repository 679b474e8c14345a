/* What a profile says of the job as a whole, and the advice that follows from that. */
#pragma once

#include "monitor/profile.h"

/* Below this many samples, a time is too uncertain to divide by. */
#define LEAST_SAMPLES 20

struct summary {
    int rank_count;
    const struct profile_rank *ranks[PROFILE_RANKS]; /* in the order of their numbers */
    /* Seconds, as the mean over those ranks. */
    double observed;
    double waiting;
    double moving;
    const struct profile_rank *latest; /* the rank that caused the most waiting; NULL if there was none */
    double latest_share;               /* of all waiting */
    const char *verdict;               /* one word, for scripts */
    struct phrase advice;
};

void summary_make(const struct profile *profile, struct summary *summary);
struct phrase summary_name_rank(const struct profile_rank *rank); /* "rank 2 (pid 4711)" */

static inline double figure_seconds(uint64_t nanoseconds)
{
    return (double)nanoseconds / 1e9;
}

/* 0 if there is no whole. */
static inline double share_of(double part, double whole)
{
    return whole > 0 ? part / whole : 0;
}
