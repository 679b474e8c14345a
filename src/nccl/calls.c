/* The calls that go on a stream, and their types and operations. */
#include "nccl/grouping.h"

#include <string.h>

static const shmccl_dtype dtypes[] = {
    [ncclInt8] = SHMCCL_INT8,
    [ncclUint8] = SHMCCL_UINT8,
    [ncclInt32] = SHMCCL_INT32,
    [ncclUint32] = SHMCCL_UINT32,
    [ncclInt64] = SHMCCL_INT64,
    [ncclUint64] = SHMCCL_UINT64,
    [ncclFloat16] = SHMCCL_FLOAT16,
    [ncclFloat32] = SHMCCL_FLOAT32,
    [ncclFloat64] = SHMCCL_FLOAT64,
    [ncclBfloat16] = SHMCCL_BFLOAT16,
    [ncclFloat8e4m3] = SHMCCL_FLOAT8_E4M3,
    [ncclFloat8e5m2] = SHMCCL_FLOAT8_E5M2,
};

static const shmccl_op ops[ncclNumOps] = {
    [ncclSum] = SHMCCL_SUM, [ncclProd] = SHMCCL_PROD, [ncclMax] = SHMCCL_MAX,
    [ncclMin] = SHMCCL_MIN, [ncclAvg] = SHMCCL_AVG,
};

/* A call's arguments, as shmccl takes them. */
struct call {
    const char *name;
    ncclComm_t comm;
    size_t count;
    shmccl_dtype dtype;
    shmccl_op op;
};

static ncclResult_t translate_type(const char *name, ncclDataType_t type, shmccl_dtype *dtype)
{
    NCCL_TRY(result_of_loading(name));
    if ((unsigned)type >= sizeof dtypes / sizeof *dtypes)
        return result_fail(name, ncclInvalidArgument, "type is %d, which is no ncclDataType_t", (int)type);
    *dtype = dtypes[type];
    return ncclSuccess;
}

/* A created operation has the same number in both libraries. */
static ncclResult_t translate_op(const char *name, ncclRedOp_t op, shmccl_op *translated)
{
    *translated = (unsigned)op < ncclNumOps ? ops[op] : (shmccl_op)op;
    if ((unsigned)op >= ncclNumOps && imported.shmccl_op_name(*translated))
        return result_fail(name, ncclInvalidArgument, "op is %d, which is no ncclRedOp_t", (int)op);
    return ncclSuccess;
}

static ncclResult_t acquire(const struct call *call)
{
    NCCL_TRY(handle_acquire_ready(call->name, call->comm));
    ncclResult_t result = call->comm->is_revoked || call->comm->is_suspended
                              ? result_fail(call->name, ncclInvalidUsage, "comm has been %s",
                                            call->comm->is_revoked ? "revoked" : "suspended")
                              : grouping_include(call->name, call->comm);
    if (result != ncclSuccess)
        handle_release(call->comm);
    return result;
}

static ncclResult_t begin_reduction(struct call *call, ncclDataType_t type, ncclRedOp_t op)
{
    NCCL_TRY(grouping_note(translate_type(call->name, type, &call->dtype)));
    NCCL_TRY(grouping_note(translate_op(call->name, op, &call->op)));
    return grouping_note(acquire(call));
}

/*
 * NCCL copies bytes: its ranks need not agree on their type, and nor need buffers be aligned to it. Only a
 * wire that codes bfloat16 has to be told of that type.
 */
static ncclResult_t begin_copy(struct call *call, ncclDataType_t type)
{
    shmccl_dtype dtype = SHMCCL_UINT8;
    size_t bytes;
    NCCL_TRY(grouping_note(translate_type(call->name, type, &dtype)));
    if (__builtin_mul_overflow(call->count, imported.shmccl_dtype_size(dtype), &bytes))
        return grouping_note(
            result_fail(call->name, ncclInvalidArgument, "the size of count elements overflows"));
    NCCL_TRY(grouping_note(acquire(call)));
    bool is_coded =
        dtype == SHMCCL_BFLOAT16 && strcmp(imported.shmccl_comm_wire(call->comm->inner), "exact") != 0;
    call->dtype = is_coded ? dtype : SHMCCL_UINT8;
    call->count = is_coded ? call->count : bytes;
    return ncclSuccess;
}

static ncclResult_t end(const struct call *call, shmccl_status status)
{
    ncclResult_t result = result_from_shmccl(call->name, status);
    handle_release(call->comm);
    return grouping_note(result);
}

/* ---- Reductions ---- */

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t *op, void *factor, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t comm)
{
    REFUSE_NULL(__func__, op);
    if (residence != ncclScalarDevice && residence != ncclScalarHostImmediate)
        return result_fail(__func__, ncclInvalidArgument,
                           "residence is %d, which is no ncclScalarResidence_t", (int)residence);
    shmccl_dtype dtype = SHMCCL_UINT8;
    NCCL_TRY(translate_type(__func__, type, &dtype));
    NCCL_TRY(handle_acquire_ready(__func__, comm));
    shmccl_op created;
    shmccl_status status =
        residence == ncclScalarDevice
            ? imported.shmccl_op_create_device_scaled_sum(factor, dtype, comm->inner, &created)
            : imported.shmccl_op_create_scaled_sum(factor, dtype, comm->inner, &created);
    if (status == SHMCCL_OK)
        *op = (ncclRedOp_t)created;
    return end(&(struct call){__func__, .comm = comm}, status);
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm)
{
    NCCL_TRY(handle_acquire_ready(__func__, comm));
    return end(&(struct call){__func__, .comm = comm},
               imported.shmccl_op_destroy((shmccl_op)op, comm->inner));
}

ncclResult_t ncclAllReduce(const void *send, void *recv, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream)
{
    struct call call = {__func__, comm, .count = count};
    NCCL_TRY(begin_reduction(&call, type, op));
    return end(&call,
               imported.shmccl_all_reduce(send, recv, count, call.dtype, call.op, comm->inner, stream));
}

ncclResult_t ncclReduce(const void *send, void *recv, size_t count, ncclDataType_t type, ncclRedOp_t op,
                        int root, ncclComm_t comm, cudaStream_t stream)
{
    struct call call = {__func__, comm, .count = count};
    NCCL_TRY(begin_reduction(&call, type, op));
    return end(&call,
               imported.shmccl_reduce(send, recv, count, call.dtype, call.op, root, comm->inner, stream));
}

ncclResult_t ncclReduceScatter(const void *send, void *recv, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)
{
    struct call call = {__func__, comm, .count = count};
    NCCL_TRY(begin_reduction(&call, type, op));
    return end(&call,
               imported.shmccl_reduce_scatter(send, recv, count, call.dtype, call.op, comm->inner, stream));
}

/* ---- Copies ---- */

ncclResult_t ncclBroadcast(const void *send, void *recv, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream)
{
    struct call call = {__func__, comm, .count = count};
    NCCL_TRY(begin_copy(&call, type));
    return end(&call,
               imported.shmccl_broadcast(send, recv, call.count, call.dtype, root, comm->inner, stream));
}

ncclResult_t ncclBcast(void *buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream)
{
    return ncclBroadcast(buffer, buffer, count, type, root, comm, stream);
}

ncclResult_t ncclAllGather(const void *send, void *recv, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream)
{
    struct call call = {__func__, comm, .count = count};
    NCCL_TRY(begin_copy(&call, type));
    return end(&call, imported.shmccl_all_gather(send, recv, call.count, call.dtype, comm->inner, stream));
}

ncclResult_t ncclAlltoAll(const void *send, void *recv, size_t count, ncclDataType_t type, ncclComm_t comm,
                          cudaStream_t stream)
{
    struct call call = {__func__, comm, .count = count};
    NCCL_TRY(begin_copy(&call, type));
    return end(&call, imported.shmccl_all_to_all(send, recv, call.count, call.dtype, comm->inner, stream));
}

ncclResult_t ncclGather(const void *send, void *recv, size_t count, ncclDataType_t type, int root,
                        ncclComm_t comm, cudaStream_t stream)
{
    struct call call = {__func__, comm, .count = count};
    NCCL_TRY(begin_copy(&call, type));
    return end(&call, imported.shmccl_gather(send, recv, call.count, call.dtype, root, comm->inner, stream));
}

ncclResult_t ncclScatter(const void *send, void *recv, size_t count, ncclDataType_t type, int root,
                         ncclComm_t comm, cudaStream_t stream)
{
    struct call call = {__func__, comm, .count = count};
    NCCL_TRY(begin_copy(&call, type));
    return end(&call, imported.shmccl_scatter(send, recv, call.count, call.dtype, root, comm->inner, stream));
}

ncclResult_t ncclSend(const void *send, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream)
{
    struct call call = {__func__, comm, .count = count};
    NCCL_TRY(begin_copy(&call, type));
    return end(&call, imported.shmccl_send(send, call.count, call.dtype, peer, comm->inner, stream));
}

ncclResult_t ncclRecv(void *recv, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream)
{
    struct call call = {__func__, comm, .count = count};
    NCCL_TRY(begin_copy(&call, type));
    return end(&call, imported.shmccl_recv(recv, call.count, call.dtype, peer, comm->inner, stream));
}
