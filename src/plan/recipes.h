/* Every collective and algorithm, as a list of steps that does not yet know who reads what it writes. */
#pragma once

#include "plan/schedule.h"
#include "plan/signature.h"

struct recipe_arguments {
    int rank;
    int size;
    int root;
    const uint8_t *ring; /* the ranks in ring order */
};

struct draft {
    int count;
    struct draft_step {
        struct step step;
        uint64_t sources; /* a mask of ranks */
    } steps[MOST_STEPS(SHMCCL_MAX_RANKS)];
};

struct recipe {
    void (*write)(const struct recipe_arguments *arguments, struct draft *draft);
    bool cuts;
    bool has_reducers; /* rank r has a CPU thread, which takes part as rank size + r. For GPUs only */
};

/* NULL if the algorithm cannot serve the collective, or so many ranks. */
const struct recipe *recipe_find(enum collective collective, enum algorithm algorithm, int size);
