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

shmccl_status stream_ops_write_and_wait(const struct stream_ops *ops, cudaStream_t stream,
                                        const struct stream_word *written, const struct stream_word *awaited,
                                        int awaited_count)
{
    CUstreamBatchMemOpParams operations[1 + 2 * SHMCCL_MAX_GPU_RANKS];
    int count = 0;
    if (written)
        operations[count++] =
            (CUstreamBatchMemOpParams){.writeValue = {.operation = CU_STREAM_MEM_OP_WRITE_VALUE_64,
                                                      .address = (CUdeviceptr)written->counter,
                                                      .value64 = written->value}};
    for (int index = 0; index < awaited_count; index++)
        operations[count++] =
            (CUstreamBatchMemOpParams){.waitValue = {.operation = CU_STREAM_MEM_OP_WAIT_VALUE_64,
                                                     .address = (CUdeviceptr)awaited[index].counter,
                                                     .value64 = awaited[index].value,
                                                     .flags = CU_STREAM_WAIT_VALUE_GEQ}};
    return count > 0 ? submit(ops, stream, operations, count) : SHMCCL_OK;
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
