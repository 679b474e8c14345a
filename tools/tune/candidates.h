/* Lists the plans that `shmccl tune` compares, and finds which of them need to be timed. */
#pragma once

#include "plan/fabric.h"
#include "tools/tune/pick.h"

#define NOT_SERVED (-1)

/* The arrays go by tuned_collectives. All collectives have the same sizes and candidates. */
struct contest {
    struct scores scores[TUNED_COLLECTIVE_COUNT];
    /* The first candidate that runs the call in the same way, and whose time counts; or NOT_SERVED. */
    int timed_as[TUNED_COLLECTIVE_COUNT][MOST_CANDIDATES][MOST_TUNED_SIZES];
    int sample_count; /* of the entries of timed_as that name their own candidate */
};

/* `contest` must be zeroed, except for its sizes. `fabric` is NULL for host buffers. */
void candidates_list(struct contest *contest, int ranks, const struct fabric *fabric,
                     const struct settings *settings);

/* The setting that gives the candidate to every tuned collective. */
struct tuning candidate_tuning(struct tuned_range candidate);
struct phrase candidate_name(const struct tuned_range *candidate);
