/* shmccl stages through buffers of its own, so any memory will do and registering it changes nothing. */
#include "nccl/handle.h"
#include "nccl/newer_calls.h"

ncclResult_t ncclMemAlloc(void **memory, size_t bytes)
{
    REFUSE_NULL(__func__, memory);
    return result_from_cuda(__func__, cudaMalloc(memory, bytes));
}

ncclResult_t ncclMemFree(void *memory)
{
    return result_from_cuda(__func__, cudaFree(memory));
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
    NCCL_TRY(handle_acquire(__func__, comm));
    handle_release(comm);
    return ncclSuccess;
}
