#include "nccl/ending.h"

#include <unistd.h>

#define POLL_MICROSECONDS 500

/* A revoked communicator's failure is no longer reported: the program has dealt with it. */
static ncclResult_t poll_calls(const char *name, ncclComm_t comm, int *is_idle)
{
    shmccl_status status = imported.shmccl_comm_query(comm->inner, is_idle);
    if (!comm->is_revoked)
        NCCL_TRY(result_from_shmccl(name, status));
    return *is_idle ? ncclSuccess : ncclInProgress;
}

/* A failure ends the wait, since it may hold the streams until the communicator is destroyed. */
static ncclResult_t await_calls(const char *name, ncclComm_t comm, int *is_idle)
{
    NCCL_TRY(handle_outcome(name, comm, true));
    ncclResult_t result;
    while ((result = poll_calls(name, comm, is_idle)) == ncclInProgress)
        usleep(POLL_MICROSECONDS);
    return result;
}

static ncclResult_t find_state(const char *name, ncclComm_t comm)
{
    int is_idle = 1;
    NCCL_TRY(handle_outcome(name, comm, false));
    if (!comm->is_revoked)
        NCCL_TRY(result_from_shmccl(name, imported.shmccl_comm_status(comm->inner)));
    if (comm->is_draining) {
        NCCL_TRY(poll_calls(name, comm, &is_idle));
        comm->is_draining = false;
    }
    return !comm->is_blocking && handle_is_deriving(comm) ? ncclInProgress : ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *error)
{
    REFUSE_NULL(__func__, error);
    NCCL_TRY(handle_begin_query(__func__, comm, handle_acquire));
    *error = find_state(__func__, comm);
    handle_end_query(comm);
    return ncclSuccess;
}

/* Waits for this rank's calls. For a non-blocking communicator, ncclCommGetAsyncError tells when they end. */
static ncclResult_t drain(const char *name, ncclComm_t comm)
{
    int is_idle = 1;
    if (comm->is_blocking)
        return await_calls(name, comm, &is_idle);
    comm->is_draining = true;
    return find_state(name, comm);
}

ncclResult_t ncclCommFinalize(ncclComm_t comm)
{
    if (!comm)
        return ncclSuccess;
    NCCL_TRY(handle_acquire(__func__, comm));
    ncclResult_t result = drain(__func__, comm);
    handle_release(comm);
    return result;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    if (!comm)
        return ncclSuccess;
    NCCL_TRY(handle_acquire(__func__, comm));
    bool was_aware = result_count_failures() != comm->earlier_failures;
    int is_idle = 1;
    ncclResult_t result = await_calls(__func__, comm, &is_idle);
    /* Closing releases held streams, so not for a program that has seen no failure and may ignore this. */
    if (is_idle || was_aware)
        handle_close(comm);
    handle_release(comm);
    return result;
}

/* If this rank is idle, its peers are left to finish: some programs end every job with an abort. */
static bool is_busy(ncclComm_t comm)
{
    int is_idle = 0;
    /* After a failure the query is left out, since CUDA might wait for a stream that is held. */
    if (!handle_is_used_elsewhere(comm) && imported.shmccl_comm_status(comm->inner) == SHMCCL_OK)
        imported.shmccl_comm_query(comm->inner, &is_idle);
    return !is_idle;
}

void ending_revoke_if_busy(ncclComm_t comm)
{
    if (!is_busy(comm))
        return;
    comm->is_revoked = true;
    imported.shmccl_comm_abort(comm->inner);
}

ncclResult_t ncclCommRevoke(ncclComm_t comm, int flags)
{
    if (!comm)
        return ncclSuccess;
    if (flags != 0)
        return result_fail(__func__, ncclInvalidArgument, "flags is %d, but must be 0", flags);
    NCCL_TRY(handle_acquire_ready(__func__, comm));
    comm->is_revoked = true;
    ending_revoke_if_busy(comm);
    ncclResult_t result = drain(__func__, comm);
    handle_release(comm);
    return result;
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    if (!comm)
        return ncclSuccess;
    NCCL_TRY(handle_acquire(__func__, comm));
    handle_close(comm);
    if (handle_outcome(__func__, comm, false) == ncclSuccess && is_busy(comm))
        imported.shmccl_comm_abort(comm->inner);
    handle_release(comm);
    return ncclSuccess;
}
