#include "bootstrap/join.h"

#include "base/self.h"
#include "bootstrap/rendezvous.h"
#include "bootstrap/setup.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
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
    snprintf(team->job, sizeof team->job, "%s", job);
}

static shmccl_status map_control_blocks(struct team *team, struct extent first, struct extent own)
{
    team->first_extent = first;
    team->control_extent = own;
    TRY(region_map(team->file, first, (void **)&team->first_control));
    return region_map(team->file, own, (void **)&team->control);
}

static void close_file(struct team *team)
{
    region_unmap(team->control);
    region_unmap(team->first_control);
    if (team->file >= 0)
        close(team->file);
    team->control = team->first_control = NULL;
    team->file = -1;
}

static shmccl_status init_file(struct team *team)
{
    struct extent extent = {0, control_bytes(team->size)};
    TRY(region_commit(team->file, extent));
    TRY(map_control_blocks(team, extent, extent));
    control_init(team->control, team->job, team->size);
    return SHMCCL_OK;
}

/* Returns with the rendezvous file locked and its control block mapped, or with an error. */
static shmccl_status open_control_block(const char *job, struct team *team,
                                        struct rendezvous_file *rendezvous)
{
    for (;;) {
        TRY(rendezvous_lock(job, settings_timeout(&team->settings), rendezvous));
        team->file = rendezvous->file;
        if (rendezvous->bytes == 0)
            return init_file(team);
        struct extent extent = {0, rendezvous->bytes};
        TRY(map_control_blocks(team, extent, extent));
        if (!control_is_stale(team->control, rendezvous->bytes))
            return control_admit(team->control, rendezvous->bytes, team->job, team->rank, team->size);
        rendezvous_unlink(rendezvous);
        rendezvous_unlock(rendezvous);
        close_file(team);
    }
}

static shmccl_status register_rank(const char *job, struct team *team, struct rendezvous_file *rendezvous)
{
    TRY(open_control_block(job, team, rendezvous));
    TRY(team_propagate(team, rendezvous_enter(rendezvous)));
    TRY(team_propagate(team, monitor_start(&team->monitor, team->control, team->rank)));
    /* The name is unlinked before any rank's init can return, so the next job may use it at once. */
    if (!control_find_ranks(team->control, team->size, PRESENCE_ABSENT))
        rendezvous_unlink(rendezvous);
    rendezvous_unlock(rendezvous);
    return SHMCCL_OK;
}

struct handshake {
    struct settings settings;
    cpu_set_t cores;
};
_Static_assert(sizeof(struct handshake) <= BOOTSTRAP_PAYLOAD_BYTES, "the handshake is one all-gather");

static shmccl_status compare_settings(struct team *team, int rank, const struct handshake *handshakes)
{
    const struct settings *first = &handshakes[0].settings;
    const struct settings *other = &handshakes[rank].settings;
    for (const struct setting *setting = setting_table; setting < setting_table + setting_count; setting++)
        if (setting->shared &&
            strcmp(setting_show(setting, first).text, setting_show(setting, other).text) != 0)
            return team_fail(team, SHMCCL_ERR_MISMATCH,
                             "SHMCCL_%s is %s on rank 0 but %s on rank %d; it must be the same on all ranks",
                             setting->name, setting_show(setting, first).text,
                             setting_show(setting, other).text, rank);
    return SHMCCL_OK;
}

shmccl_status team_handshake(struct team *team)
{
    struct handshake mine = {.settings = team->settings};
    struct handshake all[SHMCCL_MAX_RANKS];
    if (sched_getaffinity(0, sizeof mine.cores, &mine.cores) != 0)
        CPU_ZERO(&mine.cores);
    struct phrase activity = phrase_format("the rendezvous of job \"%s\"", team->job);
    TRY(bootstrap_all_gather(team, activity.text, &mine, sizeof mine, all));
    for (int rank = 0; rank < team->size; rank++) {
        TRY(compare_settings(team, rank, all));
        CPU_OR(&mine.cores, &mine.cores, &all[rank].cores);
    }
    team->is_crowded = CPU_COUNT(&mine.cores) > 0 && CPU_COUNT(&mine.cores) < team->size;
    return SHMCCL_OK;
}

/* A world of one needs no rendezvous, so its file has no name. */
static shmccl_status join_alone(struct team *team)
{
    team->file = memfd_create("shmccl", MFD_CLOEXEC);
    if (team->file < 0)
        return error_system("cannot create shared memory");
    TRY(init_file(team));
    TRY(monitor_start(&team->monitor, team->control, 0));
    return team_handshake(team);
}

static shmccl_status join_by_name(const char *job, struct team *team)
{
    struct rendezvous_file rendezvous;
    shmccl_status status = register_rank(job, team, &rendezvous);
    if (status == SHMCCL_OK)
        status = team_handshake(team);
    if (team->file >= 0)
        rendezvous_leave(&rendezvous);
    return status;
}

shmccl_status team_join(const char *job, int rank, int size, const struct settings *settings,
                        struct team *team)
{
    prepare(job, rank, size, settings, team);
    return size == 1 ? join_alone(team) : join_by_name(job, team);
}

shmccl_status team_create_subgroup(struct team *parent, int size, struct extent *where)
{
    struct control_block *control;
    *where = team_claim(parent, control_bytes(size));
    TRY(region_commit(parent->file, *where));
    TRY(region_map(parent->file, *where, (void **)&control));
    control_init(control, parent->job, size);
    control_replace_subgroup(parent->first_control, 0, where->offset);
    region_unmap(control);
    return SHMCCL_OK;
}

shmccl_status team_join_subgroup(const struct team *parent, struct extent where, int rank, int size,
                                 const struct settings *settings, struct team *team)
{
    prepare(parent->job, rank, size, settings, team);
    team->file = fcntl(parent->file, F_DUPFD_CLOEXEC, 0);
    if (team->file < 0)
        return error_system("cannot duplicate the shared-memory descriptor");
    TRY(map_control_blocks(team, parent->first_extent, where));
    return monitor_start(&team->monitor, team->control, team->rank);
}

void team_withhold_regions(struct team *team)
{
    atomic_store(&team->control->is_withheld, true);
}

/*
 * A dead rank's other threads and its GPU may still write for a moment. So after a death, as when the regions
 * are withheld, their memory is returned but their place in the file is not used again.
 */
static void free_regions(struct team *team, bool has_deaths)
{
    const struct control_block *control = team->control;
    struct extent extents[MOST_REGIONS + 1];
    size_t count = smaller(control->region_count, MOST_REGIONS);
    memcpy(extents, control->regions, sizeof control->regions);
    bool is_reusable = !has_deaths && !atomic_load(&control->is_withheld);
    /* The file's first control block stays, since subgroups may still use its free list. */
    if (team->control_extent.offset > 0) {
        control_replace_subgroup(team->first_control, team->control_extent.offset, 0);
        extents[count++] = team->control_extent;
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
        uint64_t dead = control_find_ranks(team->control, team->size, PRESENCE_DEAD);
        bell_ring(&team->control->bell);
        uint64_t departed = atomic_fetch_or(&team->control->departed, rank_bit(team->rank));
        if ((departed | dead | rank_bit(team->rank)) == all_ranks(team->size))
            free_regions(team, dead != 0);
    }
    close_file(team);
}
