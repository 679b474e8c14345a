#include "monitor/stall.h"

#include "base/clock.h"
#include "monitor/snapshot.h"

#include <stdlib.h>

#define WARNING_SECONDS 60.0

/* A longer gap between two polls means that this process was itself stopped, which is no peer's fault. */
#define LONGEST_GAP_SECONDS 0.5

/* An interrupt spares a wait that ends within this time. */
#define GRACE_SECONDS 0.1

/* More would leave no room in the message for the ranks' statuses. */
#define MOST_NAMED_RANKS 4

static _Atomic double last_interrupt;

void shmccl_interrupt(void)
{
    last_interrupt = clock_now();
}

double stall_last_interrupt(void)
{
    return last_interrupt;
}

static bool is_interrupted(const struct stall *stall)
{
    double moment = last_interrupt;
    return moment >= stall->first_look && stall->last_look >= moment + GRACE_SECONDS;
}

void stall_reset(struct stall *stall)
{
    stall->seconds = 0;
    stall->last_look = 0;
    stall->has_warned = false;
}

static void advance_clocks(struct stall *stall, const struct team *team)
{
    double now = clock_now();
    bool is_first = stall->last_look == 0;
    double gap = is_first ? 0 : now - stall->last_look;
    gap = gap < LONGEST_GAP_SECONDS ? gap : LONGEST_GAP_SECONDS;
    stall->first_look = is_first ? now : stall->first_look;
    stall->last_look = now;
    stall->seconds += gap;
    for (int rank = 0; rank < team->size; rank++) {
        uint64_t heartbeat =
            atomic_load_explicit(&team->control->rank_states[rank].heartbeat, memory_order_relaxed);
        stall->silences[rank] =
            is_first || heartbeat != stall->heartbeats[rank] ? 0 : stall->silences[rank] + gap;
        stall->heartbeats[rank] = heartbeat;
    }
}

static void blame_rank(const struct team *team, int rank, bool is_stopped, const char *separator,
                       struct text *text)
{
    const struct rank_state *rank_state = &team->control->rank_states[rank];
    struct wait_report wait;
    text_add(text, "%s%s %s", separator, team_name_rank(team, rank).text,
             is_stopped ? "is stopped" : "has not made this call");
    if (!is_stopped &&
        status_record_read_wait(&rank_state->status_record, atomic_load(&rank_state->heartbeat), &wait))
        text_add(text, ", and is itself waiting in %s",
                 phrase_printable(wait.activity.text, sizeof wait.activity.text).text);
}

static uint64_t find_stopped(const struct stall *stall, const struct team *team)
{
    uint64_t stopped = 0;
    for (int rank = 0; rank < team->size; rank++)
        if (stall->silences[rank] > stall->seconds / 2)
            stopped |= rank_bit(rank);
    return stopped & control_find_ranks(team->control, team->size, PRESENCE_HERE);
}

/* Returns the ranks that it has blamed, but for those that never arrived. */
static uint64_t blame(const struct team *team, uint64_t stopped, uint64_t missing, uint64_t unfinished,
                      struct text *text)
{
    uint64_t absent = control_find_ranks(team->control, team->size, PRESENCE_ABSENT);
    uint64_t late = (missing | (unfinished & stopped)) & ~absent;
    if (!late && !absent) {
        text_add(text, "all ranks have begun it, and it is unfinished on %s", phrase_ranks(unfinished).text);
        return unfinished;
    }
    uint64_t unnamed = late;
    for (int named = 0; unnamed && named < MOST_NAMED_RANKS; named++, unnamed &= unnamed - 1) {
        int rank = __builtin_ctzll(unnamed);
        blame_rank(team, rank, stopped & rank_bit(rank), named ? "; " : "", text);
    }
    if (unnamed)
        text_add(text, "; also missing: %s", phrase_ranks(unnamed).text);
    if (absent)
        text_add(
            text,
            "%s%s never arrived. Every rank must be started, as the same user, with the same job name, and "
            "see the same /dev/shm (containers need --ipc=host or a shared volume there)",
            late ? "; " : "", phrase_ranks(absent).text);
    return late;
}

/* Adds each rank's status as long as it fits whole, and leaves `reserved` bytes free. */
static void add_while_room(const struct snapshot *snapshot, uint64_t ranks, size_t reserved,
                           struct text *text)
{
    char buffer[SNAPSHOT_RANK_BYTES];
    for (; ranks; ranks &= ranks - 1) {
        int rank = __builtin_ctzll(ranks);
        struct text lines = text_over(buffer, sizeof buffer);
        snapshot_write_rank(snapshot, rank, &lines);
        if (text->length + lines.length + reserved >= text->capacity)
            return;
        text_add(text, "%s", buffer);
    }
}

/* What `shmccl status` would show of the stragglers, and of the `blamed` who wait for them in turn. */
static void add_rank_statuses(const struct team *team, uint64_t stopped, uint64_t blamed, struct text *text)
{
    struct snapshot snapshot = snapshot_take(team->file, team->control_extent.offset);
    /* If the size in shared memory is damaged, the copy may lack some of the team's rank states. */
    if (!snapshot.control || (int)snapshot.control->size != team->size) {
        free(snapshot.control);
        return;
    }
    snapshot.stopped = stopped;
    char buffer[SNAPSHOT_RANK_BYTES];
    struct text last_line = text_over(buffer, sizeof buffer);
    snapshot_write_stragglers(&snapshot, &last_line);
    uint64_t stragglers = snapshot_stragglers(&snapshot);
    add_while_room(&snapshot, stragglers, last_line.length, text);
    add_while_room(&snapshot, blamed & ~stragglers, last_line.length, text);
    text_add(text, "%s", buffer);
    free(snapshot.control);
}

shmccl_status stall_look(struct stall *stall, struct team *team, const char *activity, uint64_t missing,
                         uint64_t unfinished)
{
    advance_clocks(stall, team);
    struct rank_state *own = &team->control->rank_states[team->rank];
    if (stall->seconds >= MONITOR_TICK_SECONDS / 2)
        status_record_post_wait(
            &own->status_record, atomic_load(&own->heartbeat),
            &(struct wait_report){stall->seconds, missing, unfinished, phrase_format("%s", activity)});
    if (is_interrupted(stall))
        return team_fail(team, SHMCCL_ERR_ABORTED, "%s was interrupted in %s",
                         team_name_rank(team, team->rank).text, activity);
    double timeout = team->timeout;
    bool is_over = stall->seconds >= timeout;
    bool is_long =
        stall->seconds >= WARNING_SECONDS || (stall->seconds >= timeout / 2 && stall->seconds >= 1);
    if (!is_over && (!is_long || stall->has_warned))
        return SHMCCL_OK;

    char buffer[ERROR_TEXT_BYTES];
    struct text message = text_over(buffer, sizeof buffer);
    if (is_over)
        text_add(&message, "rank %d timed out after %g s (SHMCCL_TIMEOUT) in %s: ", team->rank, timeout,
                 activity);
    else
        text_add(&message, "still waiting after %.0f s in %s: ", stall->seconds, activity);
    uint64_t stopped = find_stopped(stall, team);
    uint64_t blamed = blame(team, stopped, missing, unfinished, &message);
    if (is_over) {
        add_rank_statuses(team, stopped, blamed, &message);
        return team_fail(team, SHMCCL_ERR_TIMEOUT, "%s", buffer);
    }
    stall->has_warned = true;
    log_write(&team->logger, LOG_WARN, "%s", buffer);
    return SHMCCL_OK;
}
