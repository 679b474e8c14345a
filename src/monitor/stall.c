#include "monitor/stall.h"

#include "base/clock.h"
#include "monitor/blame.h"

#define WARNING_SECONDS 60.0
#define CIRCLE_WARNING_SECONDS 10.0
#define DEADLOCK_SECONDS 3.0

/* A depth that only a circle reaches. Half of it is more than any chain of a communicator's ranks. */
#define DEEP 150

/* A longer gap between two polls means that this process was itself stopped, which is no peer's fault. */
#define LONGEST_GAP_SECONDS 0.5

/* An interrupt spares a wait that ends within this time. */
#define GRACE_SECONDS 0.1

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
    stall->depths = (struct wait_depths){0};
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

/* A peer's monitor may leave out some ticks until it has noticed the wait. */
static uint64_t find_stopped(const struct stall *stall, const struct team *team)
{
    uint64_t stopped = 0;
    for (int rank = 0; rank < team->size; rank++) {
        double skipped = team->control->rank_states[rank].skipped_ticks * MONITOR_TICK_SECONDS;
        if (stall->silences[rank] > stall->seconds / 2 + skipped)
            stopped |= rank_bit(rank);
    }
    return stopped & control_find_ranks(team->control, team->size, PRESENCE_HERE);
}

/* ---- Circles of waits; see wait_graph.h ---- */

static struct wait_depths read_depths(const struct stall *stall, const struct team *team, int rank)
{
    struct wait_report wait;
    if (stall->silences[rank] < LONGEST_GAP_SECONDS &&
        wait_board_read(&team->control->rank_states[rank].status_record.wait_anywhere, &wait))
        return wait.depths;
    return (struct wait_depths){0};
}

static uint32_t combine(const struct stall *stall, uint32_t a, uint32_t b)
{
    return (uint32_t)(stall->needs_any ? smaller(a, b) : larger(a, b));
}

/*
 * A wait follows the deepest of the peers that it needs, or the least deep if any one will do. Only a deep
 * peer passes on its time left, so that a value from an earlier deadlock cannot go round a new one.
 */
static void deepen(struct stall *stall, const struct team *team, uint64_t peers, double seconds_left)
{
    uint32_t circle = stall->needs_any && peers ? DEEP : 0;
    uint32_t deadlock = circle;
    for (; peers; peers &= peers - 1) {
        struct wait_depths peer = read_depths(stall, team, __builtin_ctzll(peers));
        circle = combine(stall, circle, peer.circle);
        deadlock = combine(stall, deadlock, peer.deadlock);
        if (peer.deadlock >= DEEP / 2 && peer.seconds_left < seconds_left)
            seconds_left = peer.seconds_left;
    }
    stall->depths = (struct wait_depths){
        (uint32_t)smaller(smaller(circle, stall->depths.circle) + 1, DEEP),
        (uint32_t)smaller(smaller(deadlock, stall->depths.deadlock) + 1, DEEP), seconds_left};
}

static void post(const struct stall *stall, struct team *team, const char *activity, uint64_t missing,
                 uint64_t unfinished)
{
    struct wait_report wait = {0};
    if (stall->seconds >= MONITOR_TICK_SECONDS / 2)
        wait = (struct wait_report){stall->seconds,
                                    missing,
                                    unfinished,
                                    team->control->identity,
                                    stall->depths,
                                    phrase_format("%s", activity),
                                    control_name(team->control)};
    wait_graph_add(team->monitor.first_rank, &wait);
    if (wait.seconds <= team->monitor.longest_wait)
        return;
    team->monitor.longest_wait = wait.seconds;
    wait_board_post(&team->control->rank_states[team->rank].status_record.wait_here, &wait);
    atomic_fetch_add_explicit(&team->control->wait_posts, 1, memory_order_relaxed);
}

/* ---- Warning and failing ---- */

/* What the user must change to wait longer. */
static const char *name_timeout_source(const struct team *team)
{
    if (team_timeout_was_set(team))
        return "shmccl_comm_set_timeout";
    return team->settings.is_timeout_from_config ? "the config's timeout" : "SHMCCL_TIMEOUT";
}

void stall_look(struct stall *stall, struct team *team, const char *activity, uint64_t missing,
                uint64_t unfinished)
{
    advance_clocks(stall, team);
    double timeout = team->timeout;
    double seconds = stall->seconds;
    deepen(stall, team, missing & ~team_find_gone(team), timeout - seconds);
    post(stall, team, activity, missing, unfinished);
    if (is_interrupted(stall)) {
        team_fail(team, SHMCCL_ERR_ABORTED, "%s was interrupted in %s", team_name_rank(team, team->rank).text,
                  activity);
        return;
    }
    /* Only the wait that would time out first fails, since its program may then go on and end the others. */
    bool is_deadlock = stall->depths.deadlock == DEEP && seconds >= DEADLOCK_SECONDS &&
                       timeout - seconds <= stall->depths.seconds_left;
    bool is_circle = stall->depths.circle == DEEP && seconds >= CIRCLE_WARNING_SECONDS;
    bool is_over = seconds >= timeout || is_deadlock;
    bool is_long = is_circle || seconds >= WARNING_SECONDS || (seconds >= timeout / 2 && seconds >= 1);
    if (!is_over && (!is_long || stall->has_warned))
        return;

    char buffer[ERROR_TEXT_BYTES];
    struct text message = text_over(buffer, sizeof buffer);
    if (seconds >= timeout)
        text_add(&message, "rank %d timed out after %g s (%s) in %s: ", team->rank, timeout,
                 name_timeout_source(team), activity);
    else if (is_deadlock)
        text_add(&message,
                 "rank %d is deadlocked in %s on %s, since the ranks wait in a circle: ", team->rank,
                 activity, control_name(team->control).text);
    else
        text_add(&message, "still waiting after %.0f s in %s%s: ", seconds, activity,
                 is_circle ? ", and the ranks may be waiting in a circle" : "");
    uint64_t stopped = find_stopped(stall, team);
    uint64_t blamed = blame_ranks(team, stopped, missing, unfinished, &message);
    if (is_over) {
        blame_add_statuses(team, stopped, blamed, &message);
        team_fail(team, SHMCCL_ERR_TIMEOUT, "%s", buffer);
    } else {
        stall->has_warned = true;
        log_post(&team->logger, "%s", buffer);
    }
}

/* ---- Waits with a watcher of their own ---- */

static bool inspect(void *subject)
{
    struct timed_wait *wait = subject;
    uint64_t missing = wait->missing;
    if (missing & ~team_find_gone(wait->team))
        stall_look(&wait->stall, wait->team, wait->activity, missing, 0);
    else
        bell_ring(wait->bell);
    return true;
}

void timed_wait_begin(struct timed_wait *wait)
{
    wait->watcher = (struct watcher){.inspect = inspect, .subject = wait};
    monitor_add(&wait->team->monitor, &wait->watcher);
}

void timed_wait_end(struct timed_wait *wait)
{
    if (wait->watcher.subject)
        monitor_remove(&wait->team->monitor, &wait->watcher);
}
