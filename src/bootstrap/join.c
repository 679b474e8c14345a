#include "bootstrap/join.h"

#include "base/descriptors.h"
#include "base/self.h"
#include "bootstrap/rendezvous.h"
#include "bootstrap/setup.h"

#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

static void prepare(const char *job, int rank, int size, const struct settings *settings, struct team *team)
{
    *team = (struct team){.rank = rank,
                          .size = size,
                          .settings = *settings,
                          .timeout = settings_timeout(settings),
                          .logger = {(enum log_level)settings->log, rank},
                          .process = self_token(),
                          .file = -1,
                          .log_lock = PTHREAD_MUTEX_INITIALIZER,
                          .has_failed_here = ATOMIC_FLAG_INIT};
    snprintf(team->job, sizeof team->job, "%s", job);
}

static shmccl_status map_control_block(struct team *team, struct extent extent)
{
    team->control_extent = extent;
    return region_map(team->file, extent, (void **)&team->control);
}

/* The segment takes over the file, and maps its first control block. */
static shmccl_status open_segment(struct team *team, int file, size_t bytes)
{
    struct extent extent = {0, bytes > 0 ? bytes : control_bytes(team->size)};
    team->file = team->segment->file = file;
    if (bytes == 0)
        TRY(region_commit(file, extent));
    TRY(region_map(file, extent, (void **)&team->segment->first));
    TRY(map_control_block(team, extent));
    if (bytes == 0)
        control_init(team->control, team->job, team->size);
    return SHMCCL_OK;
}

static void close_segment(struct team *team)
{
    region_unmap(team->control);
    segment_release(team->segment);
    team->control = NULL;
    team->segment = NULL;
    team->file = -1;
}

/* From here on the rank's peers can tell whether it lives. */
static shmccl_status become_present(struct team *team)
{
    team->monitor.first_rank = team->segment->rank;
    TRY(monitor_take(&team->monitor, team->control, team->rank));
    shmccl_status status = liveness_acquire(&team->control->rank_states[team->rank], &team->liveness);
    /* The peers do not wait for an absent rank before they free the control block. */
    if (status != SHMCCL_OK)
        monitor_drop(&team->monitor);
    return status;
}

/* Returns with the rendezvous file locked and its control block mapped, or with an error. */
static shmccl_status open_control_block(const char *job, struct team *team,
                                        struct rendezvous_file *rendezvous)
{
    for (;;) {
        TRY(segment_create(team->rank, &team->segment));
        TRY(rendezvous_lock(job, settings_timeout(&team->settings), rendezvous));
        TRY(open_segment(team, rendezvous->file, rendezvous->bytes));
        if (rendezvous->bytes == 0)
            return SHMCCL_OK;
        if (!control_is_stale(team->control, rendezvous->bytes))
            return control_admit(team->control, rendezvous->bytes, team->job, team->rank, team->size);
        rendezvous_unlink(rendezvous);
        rendezvous_unlock(rendezvous);
        close_segment(team);
    }
}

static shmccl_status register_rank(const char *job, struct team *team, struct rendezvous_file *rendezvous)
{
    TRY(open_control_block(job, team, rendezvous));
    TRY(team_propagate(team, rendezvous_enter(rendezvous)));
    TRY(team_propagate(team, become_present(team)));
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

static shmccl_status compare_settings(struct team *team, int rank, const struct settings *first,
                                      const struct settings *other)
{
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
    struct handshake first;
    struct handshake other;
    if (sched_getaffinity(0, sizeof mine.cores, &mine.cores) != 0)
        CPU_ZERO(&mine.cores);
    struct phrase activity = phrase_format("the rendezvous of job \"%s\"", team->job);
    TRY(bootstrap_all_gather(team, activity.text, &mine, sizeof mine, NULL));
    bootstrap_read(team, 0, &first, sizeof first);
    for (int rank = 0; rank < team->size; rank++) {
        bootstrap_read(team, rank, &other, sizeof other);
        TRY(compare_settings(team, rank, &first.settings, &other.settings));
        CPU_OR(&mine.cores, &mine.cores, &other.cores);
        if (rank != team->rank && team->control->rank_states[rank].process == team->process)
            team->monitor.is_thread_rank = true;
    }
    team->core_count = CPU_COUNT(&mine.cores);
    team->is_crowded = team->core_count > 0 && team->core_count < team->size;
    return SHMCCL_OK;
}

/* A world of one needs no rendezvous, so its file has no name. */
static shmccl_status join_alone(struct team *team)
{
    TRY(segment_create(0, &team->segment));
    descriptors_reserve_standard();
    int file = memfd_create("shmccl", MFD_CLOEXEC);
    descriptors_release_standard();
    if (file < 0)
        return error_system("cannot create shared memory");
    TRY(open_segment(team, file, 0));
    TRY(become_present(team));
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
    struct extent extent = segment_claim(parent->segment, control_bytes(size));
    shmccl_status status = region_commit(parent->file, extent);
    if (status == SHMCCL_OK)
        status = region_map(parent->file, extent, (void **)&control);
    if (status != SHMCCL_OK) {
        segment_give_back(parent->segment, extent);
        return status;
    }
    control_init(control, parent->job, size);
    control->number = atomic_fetch_add(&parent->segment->first->subgroups_made, 1) + 1;
    region_unmap(control);
    *where = extent;
    return SHMCCL_OK;
}

shmccl_status team_join_subgroup(const struct team *parent, struct extent where, int rank, int size,
                                 const struct settings *settings, struct team *team)
{
    prepare(parent->job, rank, size, settings, team);
    segment_retain(parent->segment);
    team->segment = parent->segment;
    team->file = parent->file;
    team->monitor.is_thread_rank = parent->monitor.is_thread_rank;
    team->has_small_staging = true;
    TRY(map_control_block(team, where));
    TRY(become_present(team));
    segment_list(team->segment, &team->listing, team->control, where.offset, rank);
    return SHMCCL_OK;
}

void team_excuse(struct team *team, uint64_t ranks)
{
    atomic_fetch_or(&team->control->departed, ranks);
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
    if (team->control_extent.offset > 0)
        extents[count++] = team->control_extent;
    for (size_t index = 0; index < count; index++) {
        if (is_reusable)
            segment_give_back(team->segment, extents[index]);
        else
            region_discard(team->file, extents[index]);
    }
}

void team_leave(struct team *team)
{
    monitor_drop(&team->monitor);
    if (team->liveness) {
        segment_unlist(team->segment, &team->listing);
        liveness_release(&team->control->rank_states[team->rank], team->liveness);
        uint64_t dead = control_find_ranks(team->control, team->size, PRESENCE_DEAD);
        bell_ring(&team->control->bell);
        uint64_t departed = atomic_fetch_or(&team->control->departed, rank_bit(team->rank));
        if ((departed | dead | rank_bit(team->rank)) == all_ranks(team->size))
            free_regions(team, dead != 0);
    }
    close_segment(team);
    log_flush();
}
