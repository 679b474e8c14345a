#include "bootstrap/setup.h"

#include "monitor/stall.h"

#include <string.h>

/* A region takes at most 1/4 of the free space in /dev/shm, or 1/8 for a subgroup, since others need it. */
#define FREE_SPACE_SHARE 4
#define SUBGROUP_SHARE 8

static uint64_t ranks_behind(const struct team *team, uint64_t sequence)
{
    uint64_t behind = 0;
    for (int rank = 0; rank < team->size; rank++)
        if (atomic_load_explicit(&team->control->rank_states[rank].all_gather_sequence,
                                 memory_order_acquire) < sequence)
            behind |= rank_bit(rank);
    return behind;
}

static shmccl_status await_ranks(struct timed_wait *wait, uint64_t sequence)
{
    struct team *team = wait->team;
    struct control_block *control = team->control;
    for (;;) {
        uint32_t rings = atomic_load(&control->bell.rings);
        uint64_t gone = team_find_gone(team);
        uint64_t behind = ranks_behind(team, sequence);
        TRY(team_status(team));
        if (!behind)
            return SHMCCL_OK;
        if (atomic_load(&control->version_header.has_rejection))
            return team_fail(team, SHMCCL_ERR_MISMATCH, "%.*s", (int)sizeof control->version_header.rejection,
                             control->version_header.rejection);
        if (gone)
            return team_fail_lost(team, gone & behind ? gone & behind : gone, wait->activity);
        wait->missing = behind;
        if (!wait->watcher.subject)
            timed_wait_begin(wait);
        bell_sleep(&control->bell, rings, MONITOR_TICK_SECONDS);
    }
}

/* Two payloads a rank are enough: it posts its third only after all have posted their second. */
shmccl_status bootstrap_all_gather(struct team *team, const char *activity, const void *mine, size_t bytes,
                                   void *all)
{
    struct rank_state *own = &team->control->rank_states[team->rank];
    uint64_t sequence = atomic_load(&own->all_gather_sequence) + 1;
    if (bytes > 0)
        memcpy(own->payloads[sequence % 2], mine, bytes);
    atomic_store(&own->all_gather_sequence, sequence);
    if (!ranks_behind(team, sequence))
        bell_ring(&team->control->bell);
    struct timed_wait wait = {.team = team, .activity = activity, .bell = &team->control->bell};
    shmccl_status status = await_ranks(&wait, sequence);
    timed_wait_end(&wait);
    for (int rank = 0; rank < team->size && all && status == SHMCCL_OK; rank++)
        bootstrap_read(team, rank, (char *)all + rank * bytes, bytes);
    return status;
}

void bootstrap_read(const struct team *team, int rank, void *payload, size_t bytes)
{
    const struct rank_state *rank_states = team->control->rank_states;
    memcpy(payload, rank_states[rank].payloads[rank_states[team->rank].all_gather_sequence % 2], bytes);
}

struct reservation {
    struct extent extent;
    size_t units;
};

static shmccl_status share_reservation(struct team *team, const char *activity,
                                       struct reservation *reservation)
{
    struct control_block *control = team->control;
    if (team->rank == 0 && control->region_count >= MOST_REGIONS)
        return team_fail(team, SHMCCL_ERR_SYSTEM, "%s needs more than %d regions", activity, MOST_REGIONS);
    if (team->rank == 0)
        control->regions[control->region_count++] = reservation->extent;
    TRY(bootstrap_all_gather(team, activity, reservation, sizeof *reservation, NULL));
    bootstrap_read(team, 0, reservation, sizeof *reservation);
    return SHMCCL_OK;
}

uint64_t team_budget(const struct team *team)
{
    uint64_t share = team->control_extent.offset > 0 ? SUBGROUP_SHARE : FREE_SPACE_SHARE;
    uint64_t room = region_room_from(atomic_load(&team->segment->first->file_end));
    return smaller(team->settings.memory, smaller(region_free_space(team->file), room) / share);
}

static shmccl_status allocate(struct team *team, const struct region_request *request,
                              struct reservation *reservation)
{
    uint64_t budget = team_budget(team);
    uint64_t affordable = budget > request->fixed ? (budget - request->fixed) / request->unit : 0;
    reservation->units = larger(request->least_units, smaller(request->most_units, affordable));
    for (;;) {
        reservation->extent =
            segment_claim(team->segment, request->fixed + reservation->units * request->unit);
        shmccl_status status = region_commit(team->file, reservation->extent);
        if (status != SHMCCL_OK)
            segment_give_back(team->segment, reservation->extent);
        /* Another process may have taken the space since team_budget() measured it. */
        if (status == SHMCCL_OK || reservation->units == request->least_units)
            return status;
        reservation->units = request->least_units;
    }
}

shmccl_status team_reserve(struct team *team, const char *activity, const struct region_request *request,
                           struct extent *extent, size_t *units)
{
    struct reservation reservation = {0};
    if (team->rank == 0)
        TRY(team_propagate(team, allocate(team, request, &reservation)));
    TRY(share_reservation(team, activity, &reservation));
    *extent = reservation.extent;
    *units = reservation.units;
    return SHMCCL_OK;
}

shmccl_status team_reserve_sparse(struct team *team, const char *activity, size_t bytes,
                                  struct extent *extent)
{
    struct reservation reservation = {0};
    if (team->rank == 0)
        reservation.extent = segment_claim(team->segment, bytes);
    TRY(share_reservation(team, activity, &reservation));
    *extent = reservation.extent;
    return SHMCCL_OK;
}

void team_unreserve(struct team *team)
{
    if (team->rank == 0)
        segment_give_back(team->segment, team->control->regions[--team->control->region_count]);
}
