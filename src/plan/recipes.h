/* A recipe is one algorithm for one collective. The planner and the executors go by its properties. */
#pragma once

#include "plan/draft.h"
#include "plan/signature.h"

/* A number of shards: so many for every two ranks, and a fixed number more. */
struct shard_count {
    int per_pair;
    int fixed;
};

static inline uint64_t shard_count_for(struct shard_count count, int size)
{
    return (uint64_t)(count.per_pair * size / 2) + count.fixed;
}

/* What the busiest rank writes to host memory and reads from it, for the cost model. */
struct traffic {
    struct shard_count up;
    struct shard_count down;
    int hops; /* 0 if the model is not to choose the recipe */
};

struct recipe {
    void (*write)(struct draft *draft);
    bool splits_buffer;      /* a buffer that is one whole to the caller is cut into a shard for each rank */
    bool forms_partial_sums; /* so it does not reduce in rank order, and rounds at each hop */
    bool uses_neighbours_only; /* in the ring, so it needs P2P only between those */
    bool uses_pairs;           /* of the ring's places 2i and 2i + 1, so it needs P2P only within those */
    bool has_reducers;         /* rank r has a CPU thread, which takes part as rank size + r. For GPUs only */
    enum placement two_rank_placement;
    struct traffic traffic;
};

/* NULL if the algorithm cannot serve the collective, or so many ranks. */
const struct recipe *recipe_find(enum collective collective, enum algorithm algorithm, int size);
