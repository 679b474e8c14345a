/* Queries a communicator, and finalizes, destroys or aborts it. */
#include "nccl/handle.h"

#include <pthread.h>
#include <unistd.h>

#define POLL_MICROSECONDS 500

/* Locked during every query, so that an abort does not mistake a watchdog's poll for an unfinished call. */
static pthread_mutex_t query_lock = PTHREAD_MUTEX_INITIALIZER;

static ncclResult_t query(const char *name, ncclComm_t comm, int (*getter)(const shmccl_comm *), int *answer)
{
    REFUSE_NULL(name, answer);
    pthread_mutex_lock(&query_lock);
    ncclResult_t result = handle_acquire_ready(name, comm);
    if (result == ncclSuccess) {
        *answer = getter(comm->inner);
        handle_release(comm);
    }
    pthread_mutex_unlock(&query_lock);
    return result;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *size)
{
    return query(__func__, comm, shmccl_comm_size, size);
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device)
{
    return query(__func__, comm, shmccl_comm_device, device);
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank)
{
    return query(__func__, comm, shmccl_comm_rank, rank);
}

static ncclResult_t find_state(const char *name, ncclComm_t comm)
{
    NCCL_TRY(handle_outcome(name, comm, false));
    NCCL_TRY(result_from_shmccl(name, shmccl_comm_status(comm->inner)));
    return !comm->is_blocking && handle_is_splitting(comm) ? ncclInProgress : ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *error)
{
    REFUSE_NULL(__func__, error);
    pthread_mutex_lock(&query_lock);
    ncclResult_t result = handle_acquire(__func__, comm);
    if (result == ncclSuccess) {
        *error = find_state(__func__, comm);
        handle_release(comm);
    }
    pthread_mutex_unlock(&query_lock);
    return result;
}

/* Later queries are refused, so none drops the last reference and blocks while the handle is freed. */
static int close_between_queries(ncclComm_t comm)
{
    pthread_mutex_lock(&query_lock);
    int references = handle_close(comm);
    pthread_mutex_unlock(&query_lock);
    return references;
}

/* A failure ends the wait, since it may hold the streams until the communicator is destroyed. */
static ncclResult_t await_calls(const char *name, ncclComm_t comm, int *is_idle)
{
    NCCL_TRY(handle_outcome(name, comm, true));
    for (;;) {
        shmccl_status status = shmccl_comm_query(comm->inner, is_idle);
        if (*is_idle || status != SHMCCL_OK)
            return result_from_shmccl(name, status);
        usleep(POLL_MICROSECONDS);
    }
}

static ncclResult_t finish(const char *name, ncclComm_t comm, bool should_close)
{
    if (!comm)
        return ncclSuccess;
    NCCL_TRY(handle_acquire(name, comm));
    bool was_aware = result_count_failures() != comm->earlier_failures;
    int is_idle = 1;
    ncclResult_t result = await_calls(name, comm, &is_idle);
    /* Closing releases held streams, so not for a program that has seen no failure and may ignore this. */
    if (should_close && (is_idle || was_aware))
        close_between_queries(comm);
    handle_release(comm);
    return result;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm)
{
    return finish(__func__, comm, false);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    return finish(__func__, comm, true);
}

/* Some programs end every job this way. If this rank is idle, its peers must be left to finish. */
ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    if (!comm)
        return ncclSuccess;
    NCCL_TRY(handle_acquire(__func__, comm));
    bool is_in_use = close_between_queries(comm) > 1;
    if (handle_outcome(__func__, comm, false) == ncclSuccess) {
        int is_idle = 0;
        /* After a failure the query is left out, since CUDA might wait for a stream that is held. */
        if (!is_in_use && shmccl_comm_status(comm->inner) == SHMCCL_OK)
            shmccl_comm_query(comm->inner, &is_idle);
        if (!is_idle)
            shmccl_comm_abort(comm->inner);
    }
    handle_release(comm);
    return ncclSuccess;
}
