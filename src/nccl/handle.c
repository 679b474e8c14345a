#include "nccl/handle.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct ncclComm *open_handles;

/* The link that points to `comm`, or the one that ends the list. */
static struct ncclComm **find(ncclComm_t comm)
{
    struct ncclComm **link = &open_handles;
    while (*link && *link != comm)
        link = &(*link)->next;
    return link;
}

ncclComm_t handle_create(bool is_blocking, shmccl_comm *inner)
{
    ncclComm_t comm = malloc(sizeof *comm);
    if (!comm)
        return NULL;
    *comm = (struct ncclComm){is_blocking, inner, result_count_failures(), .references = 1,
                              .outcome = inner ? ncclSuccess : ncclInProgress};
    pthread_mutex_lock(&lock);
    comm->next = open_handles;
    open_handles = comm;
    pthread_mutex_unlock(&lock);
    return comm;
}

static void free_handle(ncclComm_t comm)
{
    shmccl_comm_destroy(comm->inner);
    free(comm);
}

unsigned handle_begin_setup(ncclComm_t comm, ncclComm_t parent)
{
    unsigned ticket = 0;
    pthread_mutex_lock(&lock);
    comm->references++;
    if (parent) {
        parent->references++;
        ticket = parent->splits_begun++;
    }
    pthread_mutex_unlock(&lock);
    return ticket;
}

void handle_await_turn(ncclComm_t parent, unsigned ticket)
{
    pthread_mutex_lock(&lock);
    while (parent->splits_ended != ticket)
        pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
}

/* Under one lock, so that whoever sees the outcome no longer counts the set-up's references. */
void handle_end_setup(ncclComm_t comm, ncclComm_t parent, shmccl_comm *inner, shmccl_status status)
{
    pthread_mutex_lock(&lock);
    comm->inner = inner;
    comm->outcome = result_of(status);
    snprintf(comm->cause, sizeof comm->cause, "%s", shmccl_last_error());
    bool frees_comm = --comm->references == 0;
    bool frees_parent = parent && --parent->references == 0;
    if (parent)
        parent->splits_ended++;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    if (frees_comm)
        free_handle(comm);
    if (frees_parent)
        free_handle(parent);
}

ncclResult_t handle_outcome(const char *name, ncclComm_t comm, bool should_wait)
{
    pthread_mutex_lock(&lock);
    while (should_wait && comm->outcome == ncclInProgress)
        pthread_cond_wait(&changed, &lock);
    ncclResult_t outcome = comm->outcome;
    pthread_mutex_unlock(&lock);
    if (outcome == ncclSuccess || outcome == ncclInProgress)
        return outcome;
    return result_fail(name, outcome, "%s", comm->cause);
}

ncclResult_t handle_acquire(const char *name, ncclComm_t comm)
{
    REFUSE_NULL(name, comm);
    pthread_mutex_lock(&lock);
    bool is_open = *find(comm) != NULL;
    if (is_open)
        comm->references++;
    pthread_mutex_unlock(&lock);
    if (!is_open)
        return result_fail(name, ncclInvalidArgument, "comm is no communicator, or has been destroyed");
    return ncclSuccess;
}

ncclResult_t handle_acquire_ready(const char *name, ncclComm_t comm)
{
    NCCL_TRY(handle_acquire(name, comm));
    ncclResult_t outcome = handle_outcome(name, comm, false);
    if (outcome != ncclSuccess)
        handle_release(comm);
    if (outcome == ncclInProgress)
        return result_fail(name, ncclInvalidUsage,
                           "comm is still being set up; wait for ncclGroupEnd, or until "
                           "ncclCommGetAsyncError gives ncclSuccess");
    return outcome;
}

void handle_retain(ncclComm_t comm)
{
    pthread_mutex_lock(&lock);
    comm->references++;
    pthread_mutex_unlock(&lock);
}

void handle_release(ncclComm_t comm)
{
    pthread_mutex_lock(&lock);
    bool is_last = --comm->references == 0;
    pthread_mutex_unlock(&lock);
    if (is_last)
        free_handle(comm);
}

int handle_close(ncclComm_t comm)
{
    pthread_mutex_lock(&lock);
    struct ncclComm **link = find(comm);
    if (*link) {
        *link = comm->next;
        comm->references--;
    }
    int references = comm->references;
    pthread_mutex_unlock(&lock);
    return references;
}

bool handle_is_splitting(ncclComm_t comm)
{
    pthread_mutex_lock(&lock);
    bool is_splitting = comm->splits_ended != comm->splits_begun;
    pthread_mutex_unlock(&lock);
    return is_splitting;
}
