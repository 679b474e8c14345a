/* A recipe is one algorithm for one collective. The planner and the executors go by its properties. */
#pragma once

#include "plan/draft.h"
#include "plan/signature.h"

struct recipe {
    void (*write)(struct draft *draft);
    bool splits_buffer;      /* a buffer that is one whole to the caller is cut into a shard for each rank */
    bool forms_partial_sums; /* so it does not reduce in rank order, and rounds at each hop */
    bool uses_neighbours_only; /* in the ring, so it needs P2P only between those */
    bool has_reducers;         /* rank r has a CPU thread, which takes part as rank size + r. For GPUs only */
    enum placement two_rank_placement;
};

/* NULL if the algorithm cannot serve the collective, or so many ranks. */
const struct recipe *recipe_find(enum collective collective, enum algorithm algorithm, int size);
