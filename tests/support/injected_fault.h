/* For tests in which ranks die, stop or leak. */
#pragma once

#include "support/buffer.h"

#include <stdint.h>
#include <sys/types.h>

/* Like ranks_run, but the ranks in the mask `victims` may end in any way. */
const struct outcome *ranks_survive(struct team team, uint64_t victims, rank_function *body,
                                    const void *argument);

/* Whether to take the sizes and times that are too long for every run. scripts/soak asks for them. */
bool at_full_size(void);

/* ---- Inside a rank ---- */

/* Gives the rank's GPU, if it has one, to a communicator that the body has made. */
shmccl_status try_attach(const struct rank *rank, shmccl_comm *comm);
/* Sets rank->comm, for a team without one, and attaches it. */
shmccl_status try_join(struct rank *rank);

/*
 * Sums `bytes` of int32 and returns how that ended; a wrong sum with a good status fails the rank. On a GPU
 * it first blocks in cudaStreamSynchronize, as a user might, so that the library cannot use the caller's
 * thread to notice a failure.
 */
shmccl_status try_sum(const struct rank *rank, shmccl_comm *comm, size_t bytes);
/* Waits for a call in the same way. `issued` is the status that the call returned. */
shmccl_status try_finish(const struct rank *rank, shmccl_comm *comm, shmccl_status issued);

/* Call this just after an error that names a dead rank. The time `death` must be less than a second ago. */
void check_death_was_noticed_in_time(double death);

/* Sets a timer that sends SIGKILL to this process at `moment`, on the clock of clock_now(). */
void die_at(double moment);
/* Returns once the process is in this state of /proc/PID/stat: 'T' is stopped, 'Z' a zombie. */
void await_state(pid_t process, char state);
/* The same as fork(), but the child does not outlive its parent. */
pid_t fork_dependent(void);
int reap(pid_t child); /* returns the status of waitpid */

/* What this process holds. */
struct resource_counts {
    int descriptors;
    int mappings; /* of the library's shared memory */
    int threads;
};

struct resource_counts count_resources(void);
void check_no_leak(struct resource_counts before);
