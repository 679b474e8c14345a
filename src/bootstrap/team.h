/*
 * One rank's membership of a communicator: the rendezvous, the failure word, the bootstrap all-gather of
 * set-up, and the regions that the ranks share. team_fail and team_status may be called from any thread.
 */
#pragma once

#include "base/log.h"
#include "bootstrap/control_block.h"
#include "bootstrap/monitor_thread.h"
#include "plan/settings.h"

struct team {
    int rank;
    int size;
    char job[JOB_NAME_BYTES]; /* for messages */
    struct settings settings;
    _Atomic double timeout; /* starts as the setting */
    struct logger logger;
    uint64_t process;
    bool is_crowded; /* more ranks than the cores that they may use */

    int file;
    struct control_block *control;
    struct control_block *first_control; /* the file's first; not `control` if this team is a subgroup */
    struct extent first_extent;
    struct extent control_extent;

    struct monitor monitor;
    atomic_flag has_failed_here;
    atomic_bool logs_failure; /* from the end of set-up, until the cause has been logged */
    atomic_bool is_abandoned; /* this rank's program has aborted the communicator, or is destroying it */
};

/* ---- Joining and leaving (join.c). team_leave must follow a join, even one that failed. ---- */

shmccl_status team_join(const char *job, int rank, int size, const struct settings *settings,
                        struct team *team);
/*
 * A split: one member of a subgroup creates its control block in the parent's file, and tells the others
 * where. Each then joins. After a barrier on the parent, from which on the subgroup detects a death itself,
 * they do the handshake.
 */
shmccl_status team_create_subgroup(struct team *parent, int size, struct extent *where);
shmccl_status team_join_subgroup(const struct team *parent, struct extent where, int rank, int size,
                                 const struct settings *settings, struct team *team);
shmccl_status team_handshake(struct team *team);
/* The last rank to leave returns the regions' memory. */
void team_leave(struct team *team);
/* Before team_leave, if this rank's GPU may go on using the regions: they will never be reused. */
void team_withhold_regions(struct team *team);

/* ---- Failure (team.c) ---- */

/* Fails the communicator on all ranks, unless it has failed already. Returns team_status(). */
shmccl_status team_fail(struct team *team, shmccl_status status, const char *format, ...) PRINTF_LIKE(3);
/* The same with this thread's last error, unless `status` is SHMCCL_OK. The text names this rank. */
shmccl_status team_propagate(struct team *team, shmccl_status status);
/* Returns the failure, if any. Its text becomes this thread's last error, and is logged the first time. */
shmccl_status team_status(const struct team *team);
/* Sets `is_abandoned`, and has the monitor act on it at once. */
void team_abandon(struct team *team);

static inline bool team_has_failed(const struct team *team)
{
    return atomic_load_explicit(&team->control->failure, memory_order_relaxed) != 0;
}

struct phrase team_name_rank(const struct team *team, int rank); /* "rank 2 (pid 4711)" */
/*
 * The ranks that have died or left. A rank may finish its work and then go, so call this first, and only then
 * check whether that work is done.
 */
uint64_t team_find_gone(const struct team *team);
/* Fails the communicator for the first of these ranks, as "... died during <activity>". */
shmccl_status team_fail_lost(struct team *team, uint64_t gone, const char *activity);

/* ---- Set-up (setup.c). These are collective, and any failure in them fails the communicator. ---- */

/* Gathers up to BOOTSTRAP_PAYLOAD_BYTES from each rank, in rank order. With 0 bytes it is a barrier. */
shmccl_status bootstrap_all_gather(struct team *team, const char *activity, const void *mine, size_t bytes,
                                   void *all);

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

/* Allocates an extent of the file that reads as zeros, without telling the other ranks. */
struct extent team_claim(struct team *team, size_t bytes);
/* Puts an extent on the free list. No rank may touch it any more. */
void team_give_back(struct team *team, struct extent extent);
