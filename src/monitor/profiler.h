/*
 * SHMCCL_REPORT in one process: a thread that samples the calls of its communicators, and the printing of the
 * report when the job ends.
 *
 * A call publishes itself in shared memory when it really starts, on every route and in a graph's replay too.
 * About once a millisecond the thread reads which calls are under way and which peers have not begun them. So
 * no call reads a clock or waits for anything more. The thread never calls CUDA.
 */
#pragma once

#include "monitor/sample.h"

struct profiled {
    struct team *team;
    /* Adds the calls that are under way. It runs on the profiler's thread, and must not wait. */
    void (*sample)(void *subject, struct sample *sample);
    /* Counts the calls that only a GPU has seen. It runs once more at the removal. May be NULL. */
    void (*collect)(void *subject);
    void *subject;
    bool is_added;
    LIST_ENTRY(profiled) link;
};

/* The process is in a job from the first addition until the last removal, or until it exits. */
shmccl_status profiler_add(struct profiled *profiled);
/*
 * It need not have been added. The last removal prints the report if no other process is left in the job, or
 * if a communicator has failed or lost a rank, since the others may then be killed.
 */
void profiler_remove(struct profiled *profiled);
/* For a process that is about to end without its exit handlers, because of a failure. */
void profiler_end_with_failure(void);

/* These are for a team that has been added. See job_profile.h. 0 is the identity of no profile. */
uint64_t profiler_identity(void);
shmccl_status profiler_hold(int file, uint64_t offset, uint64_t identity);
/* Gives the team's rank an entry in the profile, by which its peers can name it. */
void profiler_enter_rank(const struct team *team);
