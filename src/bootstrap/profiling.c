#include "bootstrap/profiling.h"

#include "bootstrap/setup.h"
#include "monitor/job_profile.h"

#define ACTIVITY "the set-up of SHMCCL_REPORT"

/* The profile is not among the communicator's regions, since it outlives them. */
static shmccl_status share_new_profile(struct team *team)
{
    struct {
        struct extent extent;
        uint64_t identity;
    } made = {0};
    if (team->rank == 0) {
        made.extent = segment_claim(team->segment, sizeof(struct profile));
        TRY(team_propagate(team, job_profile_create(team->file, made.extent, &made.identity)));
    }
    TRY(bootstrap_all_gather(team, ACTIVITY, &made, sizeof made, NULL));
    bootstrap_read(team, 0, &made, sizeof made);
    return team_propagate(team, profiler_hold(team->file, made.extent.offset, made.identity));
}

shmccl_status profiling_begin(struct profiled *profiled)
{
    struct team *team = profiled->team;
    TRY(team_propagate(team, profiler_add(profiled)));
    uint64_t identity = profiler_identity();
    uint64_t identities[SHMCCL_MAX_RANKS];
    TRY(bootstrap_all_gather(team, ACTIVITY, &identity, sizeof identity, identities));
    bool is_shared = identity != 0;
    for (int rank = 0; rank < team->size; rank++)
        is_shared &= identities[rank] == identity;
    if (!is_shared)
        TRY(share_new_profile(team));
    profiler_enter_rank(team);
    /* No rank may leave the profile, and take itself for the last, before all hold it. */
    return bootstrap_all_gather(team, ACTIVITY, NULL, 0, NULL);
}
