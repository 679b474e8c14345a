/* Times one wait: warns once if it is long, and fails the communicator on a timeout or an interrupt. */
#pragma once

#include "monitor/team.h"

struct stall {
    double seconds;
    double first_look;
    double last_look;
    bool has_warned;
    uint64_t heartbeats[SHMCCL_MAX_RANKS];
    double silences[SHMCCL_MAX_RANKS];
};

void stall_reset(struct stall *stall);

/* When shmccl_interrupt was last called, by clock_now(); 0 if never. */
double stall_last_interrupt(void);

/*
 * To be called about every MONITOR_TICK_SECONDS while `activity` makes no progress. `missing` are the ranks
 * that have not begun it, and `unfinished` those that have begun but not ended it.
 */
shmccl_status stall_look(struct stall *stall, struct team *team, const char *activity, uint64_t missing,
                         uint64_t unfinished);
