/*
 * The monitor: one thread that serves every team of the process. It advances their heartbeats and times their
 * waits, so that those need no clock and end even while the caller is in a CUDA call. It never calls CUDA,
 * and never waits for stderr or for a thread of the program.
 *
 * Each tick it visits the teams that are attended: those with unfinished calls, and those in which a peer
 * waits. It also visits the next MONITOR_SWEEP of all teams in turn, which finds the calls that only a GPU
 * knows of. So idle teams cost the same however many there are.
 */
#pragma once

#include "monitor/control_block.h"
#include "monitor/wait_graph.h"

#include <sys/queue.h>

#define MONITOR_TICK_SECONDS 0.02
#define MONITOR_SWEEP 32

/* Both functions run on the monitor's thread, and tell whether to visit again at the next tick. */
struct watcher {
    bool (*inspect)(void *subject); /* until the communicator fails: may fail it */
    bool (*release)(void *subject); /* from then on: ends waits. May be NULL */
    void *subject;
    struct watcher *next;
};

/* One team, as the monitor knows it. */
struct monitored {
    struct control_block *control;
    struct rank_state *rank_state;
    int first_rank;             /* in the communicator that init made */
    atomic_bool is_thread_rank; /* then its peers are shown that rank's waits, and not the whole process's */
    double longest_wait;        /* that this visit has posted for the team */

    struct watcher *watchers;
    uint64_t visited_at; /* a tick */
    uint32_t wait_posts; /* as in the control block at that tick */
    int lingering;       /* for how many more visits it stays attended, since a rank was seen to wait */
    atomic_bool is_attended;
    bool is_taken;
    TAILQ_ENTRY(monitored) in_all;
    TAILQ_ENTRY(monitored) in_attended;
};

/* The thread runs from the first of these calls until the last team has been dropped. */
shmccl_status monitor_take(struct monitored *monitored, struct control_block *control, int rank);
void monitor_drop(struct monitored *monitored);

/* The watcher is called from the next visit on. After its removal it is not; it need not have been added. */
void monitor_add(struct monitored *monitored, struct watcher *watcher);
void monitor_remove(struct monitored *monitored, struct watcher *watcher);

void monitor_queue(struct monitored *monitored);

/* Has the team visited at the next tick. For a call that has published itself and begins to wait. */
static inline void monitor_attend(struct monitored *monitored)
{
    if (!atomic_load(&monitored->is_attended))
        monitor_queue(monitored);
}

/* Has it visited at once. */
void monitor_wake(struct monitored *monitored);
