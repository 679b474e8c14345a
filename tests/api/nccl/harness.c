#include "api/nccl/harness.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const ncclDataType_t types[] = {
    [SHMCCL_INT8] = ncclInt8,
    [SHMCCL_UINT8] = ncclUint8,
    [SHMCCL_INT32] = ncclInt32,
    [SHMCCL_UINT32] = ncclUint32,
    [SHMCCL_INT64] = ncclInt64,
    [SHMCCL_UINT64] = ncclUint64,
    [SHMCCL_FLOAT16] = ncclFloat16,
    [SHMCCL_FLOAT32] = ncclFloat32,
    [SHMCCL_FLOAT64] = ncclFloat64,
    [SHMCCL_BFLOAT16] = ncclBfloat16,
    [SHMCCL_FLOAT8_E4M3] = ncclFloat8e4m3,
    [SHMCCL_FLOAT8_E5M2] = ncclFloat8e5m2,
};

static const ncclRedOp_t ops[] = {
    [SHMCCL_SUM] = ncclSum, [SHMCCL_PROD] = ncclProd, [SHMCCL_MIN] = ncclMin,
    [SHMCCL_MAX] = ncclMax, [SHMCCL_AVG] = ncclAvg,
};

void check_result(const char *file, int line, const char *call, ncclResult_t result, ncclResult_t expected,
                  const char *words)
{
    if (result != expected || !strstr(ncclGetLastError(NULL), words))
        check_fail(file, line, "%s gave \"%s\" (%s), not \"%s\" (%s)", call, ncclGetErrorString(result),
                   ncclGetLastError(NULL), ncclGetErrorString(expected), words);
}

static const struct outcome *launch(typeof(ranks_run) *run, struct team team, rank_function *body)
{
    ncclUniqueId id;
    cr_assert_eq(ncclGetUniqueId(&id), ncclSuccess);
    setenv("SHMCCL_SHARED_GPU", "spin", false);
    team.on_gpu = team.without_comm = true;
    return run(team, body, &id);
}

const struct outcome *nccl_ranks_run(struct team team, rank_function *body)
{
    return launch(ranks_run, team, body);
}

const struct outcome *nccl_ranks_try(struct team team, rank_function *body)
{
    return launch(ranks_try, team, body);
}

ncclUniqueId nccl_id(const struct rank *rank)
{
    return *(const ncclUniqueId *)rank->argument;
}

ncclComm_t nccl_join(const struct rank *rank)
{
    ncclComm_t comm;
    CHECK_NCCL(ncclCommInitRank(&comm, rank->size, nccl_id(rank), rank->index));
    return comm;
}

/* An all-to-all as programs for NCCL 2.24 write it: a group of sends and receives. */
static ncclResult_t all_to_all(struct call_arguments given, struct call call, ncclComm_t comm)
{
    int size;
    size_t bytes = call.count * shmccl_dtype_size(call.dtype);
    CHECK_NCCL(ncclCommCount(comm, &size));
    CHECK_NCCL(ncclGroupStart());
    for (int peer = 0; peer < size; peer++) {
        CHECK_NCCL(ncclSend((const char *)given.send + peer * bytes, call.count, types[call.dtype], peer,
                            comm, given.stream));
        /* Only the number of bytes has to agree. */
        CHECK_NCCL(ncclRecv((char *)given.recv + peer * bytes, bytes, ncclChar, peer, comm, given.stream));
    }
    return ncclGroupEnd();
}

ncclResult_t nccl_issue(const struct trial *trial, struct call call, ncclComm_t comm, cudaStream_t stream)
{
    struct call_arguments given = trial_arguments(trial, stream);
    ncclDataType_t type = types[call.dtype];
    switch (call.collective) {
    case ALL_REDUCE:
        return ncclAllReduce(given.send, given.recv, call.count, type, ops[call.op], comm, stream);
    case REDUCE:
        return ncclReduce(given.send, given.recv, call.count, type, ops[call.op], call.root, comm, stream);
    case REDUCE_SCATTER:
        return ncclReduceScatter(given.send, given.recv, call.count, type, ops[call.op], comm, stream);
    case BROADCAST:
        return call.in_place
                   ? ncclBcast(given.recv, call.count, type, call.root, comm, stream)
                   : ncclBroadcast(given.send, given.recv, call.count, type, call.root, comm, stream);
    case ALL_GATHER:
        return ncclAllGather(given.send, given.recv, call.count, type, comm, stream);
    default:
        CHECK(call.collective == ALL_TO_ALL, "NCCL 2.24 has no %s", call_traits[call.collective].name);
        return all_to_all(given, call, comm);
    }
}

void nccl_verify(struct trial *trial, cudaStream_t stream)
{
    CHECK_CUDA(cudaStreamSynchronize(stream));
    trial_verify(trial, SHMCCL_HOST);
}

void nccl_check_call(const struct rank *rank, struct call call, ncclComm_t comm)
{
    struct trial *trial = trial_prepare(rank, call);
    CHECK_NCCL(nccl_issue(trial, call, comm, rank->stream));
    nccl_verify(trial, rank->stream);
    trial_free(trial);
}

ncclResult_t nccl_await_change(ncclComm_t comm, ncclResult_t state)
{
    ncclResult_t now;
    for (;; usleep(1000)) {
        CHECK_NCCL(ncclCommGetAsyncError(comm, &now));
        if (now != state)
            return now;
    }
}
