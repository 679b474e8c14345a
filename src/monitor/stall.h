/*
 * Times one wait: warns once if it is long, and fails the communicator on a timeout, a deadlock or an
 * interrupt.
 */
#pragma once

#include "monitor/team.h"

struct stall {
    bool needs_any; /* set by the owner: any one of the missing ranks ends the wait */
    double seconds;
    double first_look;
    double last_look;
    bool has_warned;
    struct wait_depths depths;
    uint64_t heartbeats[SHMCCL_MAX_RANKS];
    double silences[SHMCCL_MAX_RANKS];
};

void stall_reset(struct stall *stall);

/* When shmccl_interrupt was last called, by clock_now(); 0 if never. */
double stall_last_interrupt(void);

/*
 * For a watcher to call at every tick while `activity` is unfinished. `missing` are the ranks that have not
 * begun it, and `unfinished` those that have begun but not ended it.
 */
void stall_look(struct stall *stall, struct team *team, const char *activity, uint64_t missing,
                uint64_t unfinished);

/* A wait that is in no lane and on no connection, and so has a watcher of its own while it lasts. */
struct timed_wait {
    /* The waiting thread sets these, and `stall.needs_any`. */
    struct team *team;
    const char *activity;
    struct bell *bell; /* rung once all the missing ranks are gone */
    _Atomic uint64_t missing;

    struct stall stall;
    struct watcher watcher;
};

void timed_wait_begin(struct timed_wait *wait);
void timed_wait_end(struct timed_wait *wait);
