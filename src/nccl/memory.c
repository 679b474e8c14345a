/* shmccl stages through buffers of its own, so any memory will do and registering it changes nothing. */
#include "nccl/handle.h"

ncclResult_t ncclMemAlloc(void **memory, size_t bytes)
{
    REFUSE_NULL(__func__, memory);
    NCCL_TRY(result_of_loading(__func__));
    return result_from_cuda(__func__, imported.cudaMalloc(memory, bytes));
}

ncclResult_t ncclMemFree(void *memory)
{
    NCCL_TRY(result_of_loading(__func__));
    return result_from_cuda(__func__, imported.cudaFree(memory));
}

static ncclResult_t check_open(const char *name, ncclComm_t comm)
{
    NCCL_TRY(handle_acquire(name, comm));
    handle_release(comm);
    return ncclSuccess;
}

ncclResult_t ncclCommRegister(ncclComm_t comm, void *buffer, size_t bytes, void **registration)
{
    (void)bytes;
    REFUSE_NULL(__func__, registration);
    NCCL_TRY(handle_acquire_ready(__func__, comm));
    handle_release(comm);
    *registration = buffer;
    return ncclSuccess;
}

ncclResult_t ncclCommDeregister(ncclComm_t comm, void *registration)
{
    (void)registration;
    return check_open(__func__, comm);
}

/* ---- Windows. As with NCCL on GPUs that have no symmetric memory, each one is NULL. ---- */

ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void *buffer, size_t bytes, ncclWindow_t *window,
                                    int flags)
{
    (void)flags;
    REFUSE_NULL(__func__, window);
    *window = NULL;
    REFUSE_NULL(__func__, buffer);
    return bytes ? check_open(__func__, comm) : result_fail(__func__, ncclInvalidArgument, "the size is 0");
}

ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t window)
{
    if (window)
        return result_fail(__func__, ncclInvalidArgument, "window is not from ncclCommWindowRegister");
    return check_open(__func__, comm);
}

ncclResult_t ncclWinGetUserPtr(ncclComm_t comm, ncclWindow_t window, void **buffer)
{
    (void)window;
    REFUSE_NULL(__func__, buffer);
    *buffer = NULL;
    return check_open(__func__, comm);
}

/* ---- Suspending. Graphs hold the addresses of our GPU memory, so all of it counts as persistent. ---- */

static ncclResult_t set_suspended(const char *name, ncclComm_t comm, bool is_suspended)
{
    NCCL_TRY(handle_acquire_ready(name, comm));
    comm->is_suspended = is_suspended;
    handle_release(comm);
    return ncclSuccess;
}

ncclResult_t ncclCommSuspend(ncclComm_t comm, int flags)
{
    return flags & NCCL_SUSPEND_MEM ? set_suspended(__func__, comm, true) : check_open(__func__, comm);
}

ncclResult_t ncclCommResume(ncclComm_t comm)
{
    return set_suspended(__func__, comm, false);
}

ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t statistic, uint64_t *value)
{
    REFUSE_NULL(__func__, value);
    if ((unsigned)statistic > ncclStatGpuMemTotal)
        return result_fail(__func__, ncclInvalidArgument, "stat is %d, which is no ncclCommMemStat_t",
                           (int)statistic);
    NCCL_TRY(handle_acquire_ready(__func__, comm));
    uint64_t bytes = imported.shmccl_comm_device_bytes(comm->inner);
    const uint64_t values[] = {[ncclStatGpuMemSuspend] = 0,
                               [ncclStatGpuMemSuspended] = comm->is_suspended,
                               [ncclStatGpuMemPersist] = bytes,
                               [ncclStatGpuMemTotal] = bytes};
    *value = values[statistic];
    handle_release(comm);
    return ncclSuccess;
}
