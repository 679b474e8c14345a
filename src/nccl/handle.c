#include "nccl/handle.h"

#include <stdio.h>
#include <stdlib.h>

struct derivation {
    uint64_t kind;
    uint64_t count;
    struct derivation *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t query_lock = PTHREAD_MUTEX_INITIALIZER; /* taken before `lock` */
static struct table open_handles;

/* `comm` may be any pointer, and is not read. */
static bool is_listed(ncclComm_t comm)
{
    return TABLE_FIND(&open_handles, (uintptr_t)comm, struct ncclComm, by_address) != NULL;
}

ncclComm_t handle_create(bool is_blocking, uint64_t identity, shmccl_comm *inner)
{
    ncclComm_t comm = malloc(sizeof *comm);
    if (!comm)
        return NULL;
    *comm = (struct ncclComm){is_blocking,
                              inner,
                              result_count_failures(),
                              identity,
                              .references = 1,
                              .outcome = inner ? ncclSuccess : ncclInProgress,
                              .changed = PTHREAD_COND_INITIALIZER};
    TAILQ_INIT(&comm->children);
    pthread_mutex_lock(&lock);
    table_add(&open_handles, &comm->by_address, (uintptr_t)comm);
    pthread_mutex_unlock(&lock);
    return comm;
}

static void free_handle(ncclComm_t comm)
{
    imported.shmccl_comm_destroy(comm->inner);
    pthread_cond_destroy(&comm->changed);
    for (struct derivation *each; (each = comm->derivations); free(each))
        comm->derivations = each->next;
    free(comm);
}

void handle_begin_setup(ncclComm_t comm, ncclComm_t parent, bool is_split)
{
    pthread_mutex_lock(&lock);
    comm->references++;
    comm->is_split = is_split;
    if (parent) {
        parent->references++;
        TAILQ_INSERT_TAIL(&parent->children, comm, child_link);
    }
    pthread_mutex_unlock(&lock);
}

static ncclComm_t find_first_split(ncclComm_t parent)
{
    ncclComm_t child = TAILQ_FIRST(&parent->children);
    while (child && !child->is_split)
        child = TAILQ_NEXT(child, child_link);
    return child;
}

void handle_await_turn(ncclComm_t comm, ncclComm_t parent)
{
    pthread_mutex_lock(&lock);
    while (find_first_split(parent) != comm)
        pthread_cond_wait(&comm->changed, &lock);
    pthread_mutex_unlock(&lock);
}

/* Under one lock, so that whoever sees the outcome no longer counts the set-up's references. */
void handle_end_setup(ncclComm_t comm, ncclComm_t parent, shmccl_comm *inner, shmccl_status status)
{
    pthread_mutex_lock(&lock);
    comm->inner = inner;
    comm->outcome = result_of(status);
    snprintf(comm->cause, sizeof comm->cause, "%s", imported.shmccl_last_error());
    bool frees_comm = --comm->references == 0;
    bool frees_parent = parent && --parent->references == 0;
    if (parent)
        TAILQ_REMOVE(&parent->children, comm, child_link);
    if (parent && find_first_split(parent))
        pthread_cond_broadcast(&find_first_split(parent)->changed);
    pthread_cond_broadcast(&comm->changed);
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
        pthread_cond_wait(&comm->changed, &lock);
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
    bool is_open = is_listed(comm);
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

void handle_close(ncclComm_t comm)
{
    pthread_mutex_lock(&query_lock);
    pthread_mutex_lock(&lock);
    if (is_listed(comm)) {
        table_remove(&open_handles, &comm->by_address);
        comm->references--;
    }
    pthread_mutex_unlock(&lock);
    pthread_mutex_unlock(&query_lock);
}

bool handle_is_used_elsewhere(ncclComm_t comm)
{
    pthread_mutex_lock(&query_lock);
    pthread_mutex_lock(&lock);
    bool is_used = comm->references > 1 + is_listed(comm);
    pthread_mutex_unlock(&lock);
    pthread_mutex_unlock(&query_lock);
    return is_used;
}

ncclResult_t handle_begin_query(const char *name, ncclComm_t comm, __typeof__(handle_acquire) *acquire)
{
    pthread_mutex_lock(&query_lock);
    ncclResult_t result = acquire(name, comm);
    if (result != ncclSuccess)
        pthread_mutex_unlock(&query_lock);
    return result;
}

void handle_end_query(ncclComm_t comm)
{
    handle_release(comm);
    pthread_mutex_unlock(&query_lock);
}

bool handle_is_deriving(ncclComm_t comm)
{
    pthread_mutex_lock(&lock);
    ncclComm_t child = TAILQ_FIRST(&comm->children);
    while (child && !child->is_split && !is_listed(child))
        child = TAILQ_NEXT(child, child_link);
    pthread_mutex_unlock(&lock);
    return child != NULL;
}

ncclResult_t handle_count_children(const char *name, ncclComm_t comm, uint64_t kind, int more,
                                   uint64_t *count)
{
    pthread_mutex_lock(&lock);
    struct derivation *found = comm->derivations;
    while (found && found->kind != kind)
        found = found->next;
    if (!found && (found = malloc(sizeof *found))) {
        *found = (struct derivation){kind, .next = comm->derivations};
        comm->derivations = found;
    }
    *count = found ? found->count : 0;
    if (found)
        found->count += more;
    pthread_mutex_unlock(&lock);
    return found ? ncclSuccess : result_fail(name, ncclSystemError, "out of memory");
}
