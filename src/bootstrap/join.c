#include "base/self.h"
#include "bootstrap/rendezvous.h"
#include "bootstrap/team.h"

#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void prepare(const char *job, int rank, int size, const struct settings *settings, struct team *team)
{
    *team = (struct team){.rank = rank,
                          .size = size,
                          .settings = *settings,
                          .timeout = settings_timeout(settings),
                          .logger = {(enum log_level)settings->log, rank},
                          .process = self_token(),
                          .file = -1,
                          .has_failed_here = ATOMIC_FLAG_INIT};
    struct text name = text_over(team->job, sizeof team->job);
    text_add(&name, "%s", job);
}

static shmccl_status map_lobbies(struct team *team, struct extent first, struct extent own)
{
    team->first_extent = first;
    team->lobby_extent = own;
    TRY(region_map(team->file, first, (void **)&team->first_lobby));
    return region_map(team->file, own, (void **)&team->lobby);
}

static void close_file(struct team *team)
{
    region_unmap(team->lobby);
    region_unmap(team->first_lobby);
    if (team->file >= 0)
        close(team->file);
    team->lobby = team->first_lobby = NULL;
    team->file = -1;
}

static shmccl_status furnish_file(struct team *team)
{
    struct extent extent = {0, lobby_bytes(team->size)};
    TRY(region_commit(team->file, extent));
    TRY(map_lobbies(team, extent, extent));
    lobby_furnish(team->lobby, team->job, team->size);
    return SHMCCL_OK;
}

/* Returns with the latch held and the lobby mapped, or with an error. */
static shmccl_status find_lobby(const char *job, struct team *team, struct door *door)
{
    for (;;) {
        TRY(door_latch(job, settings_timeout(&team->settings), door));
        team->file = door->file;
        if (door->bytes == 0)
            return furnish_file(team);
        struct extent extent = {0, door->bytes};
        TRY(map_lobbies(team, extent, extent));
        if (!lobby_is_spoiled(team->lobby, door->bytes))
            return lobby_admit(team->lobby, door->bytes, team->job, team->rank, team->size);
        door_unlink(door);
        door_unlatch(door);
        close_file(team);
    }
}

static shmccl_status take_seat(const char *job, struct team *team, struct door *door)
{
    TRY(find_lobby(job, team, door));
    TRY(team_spread(team, door_enter(door)));
    TRY(team_spread(team, monitor_start(&team->monitor, team->lobby, team->rank)));
    int seated = 0;
    for (int rank = 0; rank < team->size; rank++)
        seated += atomic_load(&team->lobby->seats[rank].presence) != PRESENCE_ABSENT;
    /* The name goes before any rank's init can return, so the next job may use it at once. */
    if (seated == team->size)
        door_unlink(door);
    door_unlatch(door);
    return SHMCCL_OK;
}

struct greeting {
    struct settings settings;
    cpu_set_t cores;
};
_Static_assert(sizeof(struct greeting) <= NOTE_BYTES, "a greeting is a note");

static shmccl_status compare_settings(struct team *team, int rank, const struct greeting *greetings)
{
    const struct settings *first = &greetings[0].settings;
    const struct settings *other = &greetings[rank].settings;
    for (const struct setting *setting = setting_table; setting < setting_table + setting_count; setting++)
        if (setting->shared && setting_value(setting, first) != setting_value(setting, other))
            return team_fail(team, SHMCCL_ERR_MISMATCH,
                             "SHMCCL_%s is %s on rank 0 but %s on rank %d; it must be the same on all ranks",
                             setting->name, setting_show(setting, first).text,
                             setting_show(setting, other).text, rank);
    return SHMCCL_OK;
}

shmccl_status team_greet(struct team *team)
{
    struct greeting mine = {.settings = team->settings};
    struct greeting all[SHMCCL_MAX_RANKS];
    if (sched_getaffinity(0, sizeof mine.cores, &mine.cores) != 0)
        CPU_ZERO(&mine.cores);
    struct phrase activity;
    struct text text = text_over(activity.text, sizeof activity.text);
    text_add(&text, "the rendezvous of job \"%s\"", team->job);
    TRY(team_exchange(team, activity.text, &mine, sizeof mine, all));
    for (int rank = 0; rank < team->size; rank++) {
        TRY(compare_settings(team, rank, all));
        CPU_OR(&mine.cores, &mine.cores, &all[rank].cores);
    }
    team->is_crowded = CPU_COUNT(&mine.cores) > 0 && CPU_COUNT(&mine.cores) < team->size;
    return SHMCCL_OK;
}

/* A world of one has nobody to meet, and needs no name. */
static shmccl_status join_alone(struct team *team)
{
    team->file = memfd_create("shmccl", MFD_CLOEXEC);
    if (team->file < 0)
        return error_system("cannot create shared memory");
    TRY(furnish_file(team));
    TRY(monitor_start(&team->monitor, team->lobby, 0));
    return team_greet(team);
}

static shmccl_status join_by_name(const char *job, struct team *team)
{
    struct door door;
    shmccl_status status = take_seat(job, team, &door);
    if (status == SHMCCL_OK)
        status = team_greet(team);
    if (team->file >= 0)
        door_leave(&door);
    return status;
}

shmccl_status team_join(const char *job, int rank, int size, const struct settings *settings,
                        struct team *team)
{
    prepare(job, rank, size, settings, team);
    shmccl_status status = size == 1 ? join_alone(team) : join_by_name(job, team);
    if (status != SHMCCL_OK)
        team_leave(team);
    return status;
}

shmccl_status team_make_part(struct team *parent, int size, struct extent *where)
{
    struct lobby *lobby;
    *where = team_claim(parent, lobby_bytes(size));
    TRY(region_commit(parent->file, *where));
    TRY(region_map(parent->file, *where, (void **)&lobby));
    lobby_furnish(lobby, parent->job, size);
    lobby_relist_part(parent->first_lobby, 0, where->offset);
    region_unmap(lobby);
    return SHMCCL_OK;
}

static shmccl_status sit_in_part(const struct team *parent, struct extent where, struct team *team)
{
    team->file = fcntl(parent->file, F_DUPFD_CLOEXEC, 0);
    if (team->file < 0)
        return error_system("cannot duplicate the shared-memory descriptor");
    TRY(map_lobbies(team, parent->first_extent, where));
    return monitor_start(&team->monitor, team->lobby, team->rank);
}

shmccl_status team_take_part(const struct team *parent, struct extent where, int rank, int size,
                             const struct settings *settings, struct team *team)
{
    prepare(parent->job, rank, size, settings, team);
    shmccl_status status = sit_in_part(parent, where, team);
    if (status != SHMCCL_OK)
        team_leave(team);
    return status;
}

void team_withhold_regions(struct team *team)
{
    atomic_store(&team->lobby->is_withheld, true);
}

/*
 * A dead rank's other threads and its GPU may still write for a moment. So after a death, as when the regions
 * are withheld, their memory is returned but their place in the file is not used again.
 */
static void free_regions(struct team *team, bool has_deaths)
{
    const struct lobby *lobby = team->lobby;
    struct extent extents[MOST_REGIONS + 1];
    size_t count = smaller(lobby->region_count, MOST_REGIONS);
    memcpy(extents, lobby->regions, sizeof lobby->regions);
    bool is_reusable = !has_deaths && !atomic_load(&lobby->is_withheld);
    /* The file's first lobby stays, for the teams that were split off. */
    if (team->lobby_extent.offset > 0) {
        lobby_relist_part(team->first_lobby, team->lobby_extent.offset, 0);
        extents[count++] = team->lobby_extent;
    }
    for (size_t index = 0; index < count; index++) {
        if (is_reusable)
            team_give_back(team, extents[index]);
        else
            region_discard(team->file, extents[index]);
    }
}

void team_leave(struct team *team)
{
    if (team->monitor.is_running) {
        monitor_stop(&team->monitor);
        uint64_t dead = 0;
        for (int rank = 0; rank < team->size; rank++)
            if (seat_presence(&team->lobby->seats[rank]) == PRESENCE_DEAD)
                dead |= rank_bit(rank);
        bell_ring(&team->lobby->bell);
        uint64_t departed = atomic_fetch_or(&team->lobby->departed, rank_bit(team->rank));
        if ((departed | dead | rank_bit(team->rank)) == all_ranks(team->size))
            free_regions(team, dead != 0);
    }
    close_file(team);
}
