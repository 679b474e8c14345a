#include "cuda/runtime/stream_ops.h"

#include <cuda.h>
#include <cudaTypedefs.h>

/* The first version whose operations need no kernel module option. */
#define OPERATIONS_VERSION 11070

static shmccl_status submit(const struct stream_ops *ops, cudaStream_t stream,
                            CUstreamBatchMemOpParams *operations, int count)
{
    CUresult result = ((PFN_cuStreamBatchMemOp_v11070)ops->batch)(stream, count, operations, 0);
    if (result != CUDA_SUCCESS)
        return error_set(SHMCCL_ERR_CUDA, "cuStreamBatchMemOp failed with driver error %d", (int)result);
    return SHMCCL_OK;
}

shmccl_status stream_ops_wait(const struct stream_ops *ops, cudaStream_t stream,
                              const struct stream_word *words, int count)
{
    CUstreamBatchMemOpParams operations[SHMCCL_MAX_GPU_RANKS];
    for (int index = 0; index < count; index++)
        operations[index] =
            (CUstreamBatchMemOpParams){.waitValue = {.operation = CU_STREAM_MEM_OP_WAIT_VALUE_64,
                                                     .address = (CUdeviceptr)words[index].counter,
                                                     .value64 = words[index].value,
                                                     .flags = CU_STREAM_WAIT_VALUE_GEQ}};
    return count > 0 ? submit(ops, stream, operations, count) : SHMCCL_OK;
}

shmccl_status stream_ops_write(const struct stream_ops *ops, cudaStream_t stream, struct stream_word word)
{
    CUstreamBatchMemOpParams operation = {.writeValue = {.operation = CU_STREAM_MEM_OP_WRITE_VALUE_64,
                                                         .address = (CUdeviceptr)word.counter,
                                                         .value64 = word.value}};
    return submit(ops, stream, &operation, 1);
}

shmccl_status stream_ops_find(cudaStream_t stream, void *counter, struct stream_ops *ops)
{
    struct stream_word word = {counter, 0};
    ops->batch = cuda_find_in_driver("cuStreamBatchMemOp", OPERATIONS_VERSION);
    if (ops->batch && (stream_ops_write(ops, stream, word) != SHMCCL_OK ||
                       stream_ops_wait(ops, stream, &word, 1) != SHMCCL_OK))
        ops->batch = NULL;
    return CUDA_CHECK(cudaStreamSynchronize(stream));
}
