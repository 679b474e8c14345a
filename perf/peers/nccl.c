/* NVIDIA's NCCL, which needs a GPU for each rank. */
#include "perf/peers/peer.h"

#include <nccl.h>

static ncclComm_t comm;
static cudaStream_t stream;

static shmccl_status checked(ncclResult_t result)
{
    return result == ncclSuccess ? SHMCCL_OK
                                 : error_set(SHMCCL_ERR_CUDA, "NCCL: %s", ncclGetErrorString(result));
}

static shmccl_status open_library(struct session *session, const shmccl_config *config)
{
    (void)config;
    if (session->memory.device < 0)
        return error_set(SHMCCL_ERR_UNSUPPORTED, "NCCL needs GPU buffers");
    int code;
    TRY(checked(ncclGetVersion(&code)));
    struct text version = text_over(session->version.text, sizeof session->version.text);
    text_add(&version, "NCCL %d.%d.%d", code / 10000, code / 100 % 100, code % 100);

    ncclUniqueId id;
    if (session->launch.rank == 0)
        TRY(checked(ncclGetUniqueId(&id)));
    TRY(shmccl_broadcast(&id, &id, sizeof id, SHMCCL_UINT8, 0, session->control, SHMCCL_HOST));
    stream = session->memory.stream;
    return checked(ncclCommInitRank(&comm, session->launch.size, id, session->launch.rank));
}

static shmccl_status run(const struct operation *it)
{
    if (it->collective != COLLECTIVE_ALL_REDUCE || it->dtype != SHMCCL_FLOAT32 || it->op != SHMCCL_SUM)
        return peer_refuse(it);
    return checked(ncclAllReduce(it->send, it->recv, it->count, ncclFloat32, ncclSum, comm, stream));
}

static void close_library(void)
{
    ncclCommDestroy(comm);
}

const struct library peer_library = {.open = open_library, .run = run, .close = close_library};
