#include "monitor/team.h"

#include <sched.h>
#include <stdio.h>

/* Under a lock, so that no thread returns the failure, and exits, while another is about to log it. */
static void log_failure(struct team *team)
{
    pthread_mutex_lock(&team->log_lock);
    if (team->logs_failure)
        log_post(&team->logger, "the communicator has failed: %s", shmccl_last_error());
    team->logs_failure = false;
    pthread_mutex_unlock(&team->log_lock);
}

shmccl_status team_status(const struct team *team)
{
    uint32_t failure = atomic_load_explicit(&team->control->failure, memory_order_acquire);
    if (!failure)
        return SHMCCL_OK;
    shmccl_status status = (shmccl_status)(failure & 0xff);
    if (status != SHMCCL_OK && status <= SHMCCL_ERR_CUDA &&
        failure >> FAILURE_RANK_SHIFT < (uint32_t)team->size)
        error_record("%.*s", ERROR_TEXT_BYTES - 1, control_error_text(team->control, failure, team->size));
    else
        status = error_set(SHMCCL_ERR_MISMATCH, "the shared memory of job \"%s\" was overwritten", team->job);
    if (team->logs_failure)
        log_failure((struct team *)team);
    log_flush();
    return status;
}

void team_abandon(struct team *team)
{
    team->is_abandoned = true;
    if (team_has_failed(team))
        monitor_wake(&team->monitor);
}

shmccl_status team_fail(struct team *team, shmccl_status status, const char *format, ...)
{
    /* The text is complete before `failure` points to it, so a rank that dies here blocks nobody. */
    if (!team_has_failed(team) && !atomic_flag_test_and_set(&team->has_failed_here)) {
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(team->control->rank_states[team->rank].error_text, ERROR_TEXT_BYTES, format, arguments);
        va_end(arguments);
        uint32_t none = 0;
        atomic_compare_exchange_strong(&team->control->failure, &none,
                                       status | team->rank << FAILURE_RANK_SHIFT);
        bell_ring(&team->control->bell);
        monitor_wake(&team->monitor);
    }
    /* Another thread of this rank may be a few instructions from setting it. */
    while (!team_has_failed(team))
        sched_yield();
    return team_status(team);
}

shmccl_status team_propagate(struct team *team, shmccl_status status)
{
    if (status == SHMCCL_OK)
        return SHMCCL_OK;
    return team_fail(team, status, "%s: %s", team_name_rank(team, team->rank).text, shmccl_last_error());
}

struct phrase team_name_rank(const struct team *team, int rank)
{
    const struct rank_state *rank_state = &team->control->rank_states[rank];
    if (atomic_load(&rank_state->presence) == PRESENCE_ABSENT)
        return phrase_format("rank %d", rank);
    return phrase_format("rank %d (pid %d)", rank, rank_state->pid);
}

uint64_t team_find_gone(const struct team *team)
{
    uint64_t left = control_find_ranks(team->control, team->size, PRESENCE_LEFT);
    return (left | control_find_ranks(team->control, team->size, PRESENCE_DEAD)) & ~rank_bit(team->rank);
}

shmccl_status team_fail_lost(struct team *team, uint64_t gone, const char *activity)
{
    int rank = __builtin_ctzll(gone);
    bool has_left = atomic_load(&team->control->rank_states[rank].presence) == PRESENCE_LEFT;
    return team_fail(team, SHMCCL_ERR_PEER_LOST, "%s %s %s", team_name_rank(team, rank).text,
                     has_left ? "destroyed its communicator without finishing" : "died during", activity);
}
