/* The all-gather of set-up, and shared regions. A failure in a collective one fails the communicator. */
#pragma once

#include "monitor/team.h"

/* Gathers up to BOOTSTRAP_PAYLOAD_BYTES from each rank, in rank order. With 0 bytes it is a barrier. */
shmccl_status bootstrap_all_gather(struct team *team, const char *activity, const void *mine, size_t bytes,
                                   void *all);
/* One rank's part of the last all-gather, for a caller that passed NULL as `all`. */
void bootstrap_read(const struct team *team, int rank, void *payload, size_t bytes);

/* `fixed` bytes and some units. Rank 0 decides how many units, from the budget and the free space. */
struct region_request {
    size_t fixed;
    size_t unit;
    size_t least_units;
    size_t most_units;
};

shmccl_status team_reserve(struct team *team, const char *activity, const struct region_request *request,
                           struct extent *extent, size_t *units);
/* A region whose pages are not allocated yet: region_commit() must cover each part before it is touched. */
shmccl_status team_reserve_sparse(struct team *team, const char *activity, size_t bytes,
                                  struct extent *extent);
/* Frees the last reservation, which no rank may touch any more. All ranks call it, but none waits. */
void team_unreserve(struct team *team);

/* The most that one region should take, by the settings and the free space as this rank sees them now. */
uint64_t team_budget(const struct team *team);
