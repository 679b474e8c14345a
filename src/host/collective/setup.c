#include "host/collective/executor.h"

#include "bootstrap/setup.h"
#include "plan/chunking.h"
#include "plan/planner.h"

#define FRAME_UNIT_BYTES (4 * KIB)
#define LEAST_FRAME_UNITS 8
#define ACTIVITY "the set-up of host collectives"

_Static_assert(LEAST_FRAME_UNITS *FRAME_UNIT_BYTES >= LEAST_FRAME_BYTES(SHMCCL_MAX_RANKS), "every slot fits");

static bool inspect(void *subject)
{
    struct host *host = subject;
    return watch_inspect(&host->watch);
}

/*
 * Every bell is rung, since a rank may have died halfway through ringing its own. Once is enough: nobody
 * falls asleep after a failure.
 */
static bool release(void *subject)
{
    struct host *host = subject;
    for (int rank = 0; rank < host->team->size && !host->has_released; rank++)
        bell_ring(host_bell(host, rank));
    host->has_released = true;
    /* This logs the cause even if the program never asks for it. */
    team_status(host->team);
    return false;
}

static shmccl_status map_lane(struct host *host, enum lane_kind kind)
{
    struct team *team = host->team;
    host->lane = (struct lane){.header_bytes = round_up(LINE_BYTES + HOST_LL_BYTES + LABEL_BYTES, LINE_BYTES),
                               .counter_count = HOST_COUNTER_COUNT};
    struct region_request request = {
        .fixed = region_round(team->size * lane_rank_bytes(host->lane)),
        .unit = FRAME_UNIT_BYTES * FRAME_COUNT * team->size,
        .least_units = LEAST_FRAME_UNITS,
        .most_units = host_frame_bytes(team->size, &team->settings) / FRAME_UNIT_BYTES,
    };
    struct extent extent;
    size_t units;
    TRY(team_reserve(team, ACTIVITY, &request, &extent, &units));
    TRY(region_map(team->file, extent, (void **)&host->lane.start));
    watch_open(&host->watch, team, kind, host->lane, extent.offset);
    size_t frame_bytes = units * FRAME_UNIT_BYTES;
    host->map.outboxes =
        (struct outboxes){host->lane.start + request.fixed, FRAME_COUNT * frame_bytes, frame_bytes};
    return SHMCCL_OK;
}

static shmccl_status prepare_here(struct host *host, enum lane_kind kind, const uint8_t *ring)
{
    struct team *team = host->team;
    host->reduce_table = reduce_table_find(team->settings.simd);
    if (!host->reduce_table)
        return error_set(SHMCCL_ERR_UNSUPPORTED, "SHMCCL_SIMD is %s, which this CPU cannot run",
                         simd_names[team->settings.simd]);
    TRY(schedule_table_build(team->rank, team->size, ring, &host->schedules));
    TRY(map_lane(host, kind));

    host->header_stride = lane_rank_bytes(host->lane);
    host->bell = host_bell(host, team->rank);
    host->finished = lane_counter(host->lane, team->rank, COUNTER_FINISHED);
    host->channel.base = FIRST_BASE;
    atomic_store(lane_counter(host->lane, team->rank, HOST_PROGRESS), FIRST_BASE);
    host->watcher = (struct watcher){.inspect = inspect, .release = release, .subject = host};
    monitor_add(&team->monitor, &host->watcher);
    return SHMCCL_OK;
}

shmccl_status host_open(struct team *team, enum lane_kind kind, const uint8_t *ring, struct host *host)
{
    host->team = team;
    host->rank = team->rank;
    host->size = team->size;
    TRY(team_propagate(team, prepare_here(host, kind, ring)));
    /* No counter may be read before its owner has set it. */
    return bootstrap_all_gather(team, ACTIVITY, NULL, 0, NULL);
}

shmccl_status host_forget_calls(struct host *host)
{
    /* No monitor may take a header from before for one from after. */
    monitor_remove(&host->team->monitor, &host->watcher);
    TRY(bootstrap_all_gather(host->team, ACTIVITY, NULL, 0, NULL));
    host->sequence = 0;
    for (int place = 0; place < 2; place++)
        word_store(&lane_header(host->lane, host->rank, place)->sequence, 0);
    word_store(host->finished, 0);
    monitor_add(&host->team->monitor, &host->watcher);
    return bootstrap_all_gather(host->team, ACTIVITY, NULL, 0, NULL);
}

void host_close(struct host *host)
{
    if (!host->team)
        return;
    monitor_remove(&host->team->monitor, &host->watcher);
    region_unmap(host->lane.start);
    schedule_table_free(&host->schedules);
}
