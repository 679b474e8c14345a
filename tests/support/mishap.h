/* For tests in which ranks die, stop or leak. */
#ifndef SHMCCL_TESTS_MISHAP_H
#define SHMCCL_TESTS_MISHAP_H

#include "support/buffer.h"

#include <stdint.h>
#include <sys/types.h>

/* Like ranks_run, but the ranks in the mask `victims` may end in any way. */
const struct outcome *ranks_survive(struct team team, uint64_t victims, rank_function *body,
                                    const void *argument);

/* ---- Inside a rank ---- */

/*
 * Sums `bytes` of int32 and returns how that ended; a wrong sum with a good status fails the rank. On a GPU
 * it first sits in cudaStreamSynchronize, as a user might, where the library has no thread of the caller's.
 */
shmccl_status try_sum(const struct rank *rank, shmccl_comm *comm, size_t bytes);
/* That last part alone, for a call that returned `issued`. */
shmccl_status try_finish(const struct rank *rank, shmccl_comm *comm, shmccl_status issued);

/* SIGKILL, wherever the process then is. `moment` is on the clock of clock_now(). */
void die_at(double moment);
/* Returns once the process is in this state of /proc/PID/stat: 'T' is stopped, 'Z' a zombie. */
void await_state(pid_t process, char state);
/* The same as fork(), but the child does not outlive its parent. */
pid_t fork_dependent(void);

/* What this process holds. */
struct census {
    int descriptors;
    int mappings; /* of the library's shared memory */
    int threads;
};

struct census census_take(void);
void census_check(struct census before);

#endif
