/*
 * What an ncclComm_t points to. NCCL lets one thread abort, and so free, a communicator that another is
 * using. So every use takes a reference, and the last release frees it. handle_close drops the program's.
 */
#pragma once

#include "base/table.h"
#include "nccl/result.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

struct ncclComm {
    bool is_blocking;
    shmccl_comm *inner;        /* once handle_outcome has given ncclSuccess */
    unsigned earlier_failures; /* those reported before it was made, which say nothing of it */
    uint64_t identity;         /* the same on all its ranks, and unlike any other communicator's */
    atomic_bool is_suspended;
    atomic_bool is_revoked;
    atomic_bool is_draining; /* a non-blocking finalize or revoke waits for its calls */

    /* The rest is private, and under one lock. */
    int references;
    ncclResult_t outcome; /* of the set-up */
    char cause[CAUSE_BYTES];
    pthread_cond_t changed;          /* its set-up has ended, or has its turn */
    TAILQ_HEAD(, ncclComm) children; /* the handles that are being derived from it, in order */
    TAILQ_ENTRY(ncclComm) child_link;
    bool is_split;
    struct derivation *derivations;
    struct table_entry by_address; /* while it is open */
};

/* Returns NULL if memory has run out. With `inner` the handle is ready; without, it awaits its set-up. */
ncclComm_t handle_create(bool is_blocking, uint64_t identity, shmccl_comm *inner);

/*
 * A set-up has a reference to the handle, and to the `parent` that it is split, shrunk or grown from, if any.
 * Splits run on threads, but all ranks must make them in the same order: so each waits for its turn.
 */
void handle_begin_setup(ncclComm_t comm, ncclComm_t parent, bool is_split);
void handle_await_turn(ncclComm_t comm, ncclComm_t parent);
/* `status` is that of this thread's last call. */
void handle_end_setup(ncclComm_t comm, ncclComm_t parent, shmccl_comm *inner, shmccl_status status);
/* Whether a child's set-up is under way. A shrink or grow that the program has aborted does not count. */
bool handle_is_deriving(ncclComm_t comm);
/* Gives how many children of this `kind` it has had, and counts `more`. All their ranks get the same number.
 */
ncclResult_t handle_count_children(const char *name, ncclComm_t comm, uint64_t kind, int more,
                                   uint64_t *count);
/* The result of the set-up, or ncclInProgress. A failure becomes the last error. */
ncclResult_t handle_outcome(const char *name, ncclComm_t comm, bool should_wait);

/* Both take a reference to an open handle, and refuse any other. The second needs a successful set-up. */
ncclResult_t handle_acquire(const char *name, ncclComm_t comm);
ncclResult_t handle_acquire_ready(const char *name, ncclComm_t comm);
void handle_retain(ncclComm_t comm);
void handle_release(ncclComm_t comm);
/* Drops the program's reference, if it is still there. The caller has one. */
void handle_close(ncclComm_t comm);
/* Whether there is a reference besides the program's and the caller's. A query's does not count. */
bool handle_is_used_elsewhere(ncclComm_t comm);

/*
 * These enclose a query that does not wait, which a watchdog may make at any time. It takes its reference
 * with one of the two functions above. No handle is closed during a query, so none blocks in freeing a
 * handle.
 */
ncclResult_t handle_begin_query(const char *name, ncclComm_t comm, __typeof__(handle_acquire) *acquire);
void handle_end_query(ncclComm_t comm);
