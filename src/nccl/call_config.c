/* The forms of the collectives that take a config. Its limits on blocks are hints for kernels that we lack.
 */
#include "nccl/grouping.h"

static ncclResult_t apply(const char *name, const ncclCollConfig_t *config, cudaStream_t stream)
{
    if (!config)
        return ncclSuccess;
    if (config->head.magic != NCCL_API_MAGIC)
        return result_fail(name, ncclInvalidArgument, "config did not start as NCCL_COLLCONFIG_INITIALIZER");
    if (HAS_FIELD(config, forceAlgSelection) && config->forceAlgSelection && config->algSelection &&
        *config->algSelection)
        return result_fail(name, ncclInvalidUsage,
                           "config.algSelection demands \"%.100s\", but shmccl has algorithms of its own, "
                           "which SHMCCL_ALGO chooses",
                           config->algSelection);
    if (!HAS_FIELD(config, launchCompletionEvent) || !config->launchCompletionEvent)
        return ncclSuccess;
    /* The event is recorded ahead of the launch, as NCCL does before CUDA 12.3. */
    NCCL_TRY(result_of_loading(name));
    return result_from_cuda(name, imported.cudaEventRecord(config->launchCompletionEvent, stream));
}

#define LIST(...) __VA_ARGS__
#define WITH_CONFIG(plain, parameters, arguments)                                                            \
    ncclResult_t plain##Config(const void *send, void *recv, size_t count, LIST parameters, ncclComm_t comm, \
                               cudaStream_t stream, const ncclCollConfig_t *config);                         \
    ncclResult_t plain##Config(const void *send, void *recv, size_t count, LIST parameters, ncclComm_t comm, \
                               cudaStream_t stream, const ncclCollConfig_t *config)                          \
    {                                                                                                        \
        NCCL_TRY(grouping_note(apply(__func__, config, stream)));                                            \
        return plain(send, recv, count, LIST arguments, comm, stream);                                       \
    }

WITH_CONFIG(ncclAllReduce, (ncclDataType_t type, ncclRedOp_t op), (type, op))
WITH_CONFIG(ncclReduce, (ncclDataType_t type, ncclRedOp_t op, int root), (type, op, root))
WITH_CONFIG(ncclReduceScatter, (ncclDataType_t type, ncclRedOp_t op), (type, op))
WITH_CONFIG(ncclBroadcast, (ncclDataType_t type, int root), (type, root))
WITH_CONFIG(ncclAllGather, (ncclDataType_t type), (type))
WITH_CONFIG(ncclAlltoAll, (ncclDataType_t type), (type))
WITH_CONFIG(ncclGather, (ncclDataType_t type, int root), (type, root))
WITH_CONFIG(ncclScatter, (ncclDataType_t type, int root), (type, root))
