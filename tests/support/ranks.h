/*
 * Runs one function as every rank of a job, with a unique job name.
 *
 *     static void sums(struct rank *rank)
 *     {
 *         int value = rank->index;
 *         CHECK_OK(shmccl_all_reduce(&value, &value, 1, SHMCCL_INT32, SHMCCL_SUM, rank->comm, SHMCCL_HOST));
 *         CHECK(value == 3, "the sum is %d", value);
 *     }
 *
 *     Test(all_reduce, sums)
 *     {
 *         ranks_run((struct team){.size = 3, .settings = "algo=ring piece=256"}, sums, NULL);
 *     }
 *
 * Ranks live in forked children, threads too, so they see all that the test had set up, and the test's own
 * process must never call CUDA. Inside a rank use check.h's macros, not Criterion's. The first that fails
 * ends all ranks, and so does the deadline; a rank that merely dies or exits leaves the others running.
 *
 * Beside this: trial.h checks any collective against the reference, buffer.h has guarded host and device
 * memory, and box.h gives a test its GPUs.
 */
#pragma once

#include "support/check.h"

#include <stdbool.h>

struct device;

struct rank {
    int index;
    int size;
    const void *argument; /* as given to ranks_run */
    const char *job;
    const shmccl_config *config; /* the team's settings */
    shmccl_comm *comm;           /* destroyed after the body, unless the body sets it to NULL */
    struct device *device;       /* NULL on the host; see device.h */
    shmccl_stream stream;        /* SHMCCL_HOST, or the device's stream */
};

typedef void rank_function(struct rank *rank);

struct team {
    int size;
    const char *settings;  /* "name=value name=value"; may be NULL */
    bool as_threads;       /* of one process; otherwise a process each */
    bool on_gpu;           /* ranks take the GPUs round-robin, and attach them */
    int gpu_limit;         /* uses only this many GPUs; 0 for all */
    bool without_comm;     /* the body makes its own, from rank->job and rank->config */
    rank_function *before; /* runs first in each rank, before CUDA and shmccl; may be NULL */
    double seconds;        /* the deadline; 0 for TEST_TEAM_SECONDS, or two minutes */
    double timeout;        /* the communicator's after its set-up, which may be slow; 0 keeps the setting */
};

struct outcome {
    bool passed;                    /* every process exited with 0 */
    bool timed_out;                 /* the ranks were killed at the deadline */
    bool check_failed;              /* a CHECK failed in some rank */
    int statuses[SHMCCL_MAX_RANKS]; /* from waitpid; threads all have their process's */
    char report[8192];              /* what went wrong, rank by rank */
    char *log;                      /* all that the ranks wrote to stderr */
};

/* The outcome lasts until the next run. */
const struct outcome *ranks_try(struct team team, rank_function *body, const void *argument);
/* The same, but fails the Criterion test, with the report and the log, unless all ranks pass. */
const struct outcome *ranks_run(struct team team, rank_function *body, const void *argument);

/* Counts the occurrences of `words` in a log. */
int count_in(const char *log, const char *words);

/* A barrier of all ranks that does not use the library. */
void ranks_barrier(void);

/* Zeroed memory that the test and the ranks of its later runs all share. It is never freed. */
void *shared_memory(size_t bytes);
