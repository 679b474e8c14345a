/* One rank's membership of a communicator, and its failure. Any thread may call these functions. */
#pragma once

#include "base/log.h"
#include "monitor/liveness.h"
#include "monitor/segment.h"
#include "monitor/thread.h"
#include "plan/settings.h"

struct team {
    int rank;
    int size;
    char job[JOB_NAME_BYTES]; /* for messages */
    struct settings settings;
    _Atomic double timeout; /* starts as the setting */
    struct logger logger;
    uint64_t process;
    bool has_small_staging; /* on GPUs, as a subgroup has unless it averages gradients */
    int core_count;         /* that the ranks may use between them; 0 if it is unknown */
    bool is_crowded;        /* more ranks than the cores that they may use */

    struct segment *segment;
    int file; /* the segment's */
    struct control_block *control;
    struct extent control_extent;
    struct listing listing;

    struct liveness_holder *liveness; /* NULL until the rank is present */
    struct monitored monitor;
    pthread_mutex_t log_lock;
    atomic_flag has_failed_here;
    atomic_bool logs_failure; /* from the end of set-up, until the cause has been logged */
    atomic_bool is_abandoned; /* this rank's program has aborted the communicator, or is destroying it */
};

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

/* Whether shmccl_comm_set_timeout has replaced the setting. */
static inline bool team_timeout_was_set(const struct team *team)
{
    return team->timeout != settings_timeout(&team->settings);
}

struct phrase team_name_rank(const struct team *team, int rank); /* "rank 2 (pid 4711)" */
/*
 * The ranks that have died or left. A rank may finish its work and then go, so call this first, and only then
 * check whether that work is done.
 */
uint64_t team_find_gone(const struct team *team);
/* Fails the communicator for the first of these ranks, as "... died during <activity>". */
shmccl_status team_fail_lost(struct team *team, uint64_t gone, const char *activity);
