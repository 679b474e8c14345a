/*
 * The interface of NCCL 2.24, served by shmccl for the GPUs of one machine. This is not NVIDIA's header: it
 * has the same names, values and layouts, so that a program compiled with either runs on either library.
 *
 * A call that fails prints its cause on stderr, and ncclGetLastError returns that text.
 */
#ifndef NCCL_H_
#define NCCL_H_

/* Programs count on getting all of these from here. */
#include <cuda_runtime.h>
#include <limits.h>
#ifdef __cplusplus
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#endif

/* Build systems read these lines as text. */
#define NCCL_MAJOR 2
#define NCCL_MINOR 24
#define NCCL_PATCH 0
#define NCCL_SUFFIX "+shmccl"
#define NCCL_VERSION_CODE 22400

/* The minor number had one digit until 2.8. */
#define NCCL_VERSION(major, minor, patch) \
    ((major) * ((major) > 2 || (minor) > 8 ? 10000 : 1000) + 100 * (minor) + (patch))

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Types ---- */

typedef struct ncclComm *ncclComm_t;
#define NCCL_COMM_NULL NULL

#define NCCL_UNIQUE_ID_BYTES 128
typedef struct {
    char internal[NCCL_UNIQUE_ID_BYTES];
} ncclUniqueId;

typedef enum {
    ncclSuccess = 0,
    ncclUnhandledCudaError = 1,
    ncclSystemError = 2,
    ncclInternalError = 3,
    ncclInvalidArgument = 4,
    ncclInvalidUsage = 5, /* also for ranks that disagree on a call, and for what shmccl does not support */
    ncclRemoteError = 6,  /* a rank died, left, aborted or never came */
    ncclInProgress = 7,
    ncclNumResults = 8
} ncclResult_t;

typedef enum {
    ncclInt8 = 0,
    ncclUint8 = 1,
    ncclInt32 = 2,
    ncclUint32 = 3,
    ncclInt64 = 4,
    ncclUint64 = 5,
    ncclFloat16 = 6,
    ncclFloat32 = 7,
    ncclFloat64 = 8,
    ncclBfloat16 = 9,
    ncclFloat8e4m3 = 10,
    ncclFloat8e5m2 = 11,
    ncclNumTypes = 12,
    ncclChar = ncclInt8,
    ncclInt = ncclInt32,
    ncclHalf = ncclFloat16,
    ncclFloat = ncclFloat32,
    ncclDouble = ncclFloat64
} ncclDataType_t;

typedef enum {
    ncclSum = 0,
    ncclProd = 1,
    ncclMax = 2, /* NaN if any rank has one; so is ncclMin */
    ncclMin = 3,
    ncclAvg = 4,
    ncclNumOps = 5,
    ncclMaxRedOp = INT_MAX /* created operations lie between these two */
} ncclRedOp_t;

typedef enum {
    ncclScalarDevice = 0,       /* read by the GPU each time a collective runs */
    ncclScalarHostImmediate = 1 /* read at once */
} ncclScalarResidence_t;

/* Only `blocking` has an effect. The fields after it tune parts of NCCL that shmccl does not have. */
typedef struct ncclConfig_v21700 {
    size_t size;
    unsigned int magic;
    unsigned int version;
    int blocking;
    int cgaClusterSize;
    int minCTAs;
    int maxCTAs;
    const char *netName;
    int splitShare;
} ncclConfig_t;

#define NCCL_CONFIG_UNDEF_INT INT_MIN
#define NCCL_CONFIG_UNDEF_PTR NULL
#define NCCL_CONFIG_INITIALIZER                                                                            \
    {                                                                                                      \
        sizeof(ncclConfig_t), 0xcafebeef, NCCL_VERSION_CODE, NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT, \
            NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_PTR, NCCL_CONFIG_UNDEF_INT     \
    }

#define NCCL_SPLIT_NOCOLOR (-1)

typedef struct ncclSimInfo_v22200 {
    size_t size;
    unsigned int magic;
    unsigned int version;
    float estimatedTime;
} ncclSimInfo_t;

#define NCCL_UNDEF_FLOAT (-1.0F)
#define NCCL_SIM_INFO_INITIALIZER                                              \
    {                                                                          \
        sizeof(ncclSimInfo_t), 0x74685283, NCCL_VERSION_CODE, NCCL_UNDEF_FLOAT \
    }

/* Every call also has a name with a p in front, for profilers that replace the plain one. */
#define SHMCCL_NCCL_CALL(result, name, parameters) \
    result name parameters;                        \
    result p##name parameters

/* clang-format off */

/* ---- Version and errors ---- */

/* The library also has the symbols of later releases than this header's, and gives that later version. */
SHMCCL_NCCL_CALL(ncclResult_t, ncclGetVersion, (int *version));
SHMCCL_NCCL_CALL(const char *, ncclGetErrorString, (ncclResult_t result));
/* The cause of the last failure in this process. `comm` is not used. */
SHMCCL_NCCL_CALL(const char *, ncclGetLastError, (ncclComm_t comm));

/* ---- Communicators ---- */

/* One rank makes an id and hands it to the others. It holds no resource, and is good on this machine only. */
SHMCCL_NCCL_CALL(ncclResult_t, ncclGetUniqueId, (ncclUniqueId *id));
/* Joins with the current device. One thread that joins as several ranks does so in a group. */
SHMCCL_NCCL_CALL(ncclResult_t, ncclCommInitRank, (ncclComm_t *comm, int size, ncclUniqueId id, int rank));
/* With `blocking` 0 it returns ncclInProgress, and so does ncclCommGetAsyncError until all have joined. */
SHMCCL_NCCL_CALL(ncclResult_t, ncclCommInitRankConfig,
                 (ncclComm_t *comm, int size, ncclUniqueId id, int rank, ncclConfig_t *config));
/* All ranks give the same ids, of which the first is used. */
SHMCCL_NCCL_CALL(ncclResult_t, ncclCommInitRankScalable,
                 (ncclComm_t *comm, int size, int rank, int id_count, ncclUniqueId *ids,
                  ncclConfig_t *config));
/* All ranks in this process. Without `devices`, rank r takes device r. */
SHMCCL_NCCL_CALL(ncclResult_t, ncclCommInitAll, (ncclComm_t *comms, int size, const int *devices));
/* Collective. Ranks of one color get a new communicator, ordered by key; NCCL_SPLIT_NOCOLOR gets NULL. */
SHMCCL_NCCL_CALL(ncclResult_t, ncclCommSplit,
                 (ncclComm_t comm, int color, int key, ncclComm_t *part, ncclConfig_t *config));

/*
 * Both wait for this rank's calls, and return the communicator's failure if it has had one. For a non-blocking
 * communicator the first returns ncclInProgress instead of waiting.
 */
SHMCCL_NCCL_CALL(ncclResult_t, ncclCommFinalize, (ncclComm_t comm));
SHMCCL_NCCL_CALL(ncclResult_t, ncclCommDestroy, (ncclComm_t comm));
/* Destroys it from any thread. If this rank has unfinished calls, they fail on all ranks. */
SHMCCL_NCCL_CALL(ncclResult_t, ncclCommAbort, (ncclComm_t comm));

/* After a failure streams drain over undefined outputs, and this is how a program learns of it. */
SHMCCL_NCCL_CALL(ncclResult_t, ncclCommGetAsyncError, (ncclComm_t comm, ncclResult_t *error));
SHMCCL_NCCL_CALL(ncclResult_t, ncclCommCount, (ncclComm_t comm, int *size));
SHMCCL_NCCL_CALL(ncclResult_t, ncclCommCuDevice, (ncclComm_t comm, int *device));
SHMCCL_NCCL_CALL(ncclResult_t, ncclCommUserRank, (ncclComm_t comm, int *rank));

/* ---- Memory. Any that the GPU can address will do, so registering it changes nothing. ---- */

SHMCCL_NCCL_CALL(ncclResult_t, ncclMemAlloc, (void **memory, size_t bytes));
SHMCCL_NCCL_CALL(ncclResult_t, ncclMemFree, (void *memory));
SHMCCL_NCCL_CALL(ncclResult_t, ncclCommRegister,
                 (ncclComm_t comm, void *buffer, size_t bytes, void **registration));
SHMCCL_NCCL_CALL(ncclResult_t, ncclCommDeregister, (ncclComm_t comm, void *registration));

/* ---- Collectives ---- */

/* The sum of the inputs, each times its own rank's factor. It may be destroyed once a call has returned. */
SHMCCL_NCCL_CALL(ncclResult_t, ncclRedOpCreatePreMulSum,
                 (ncclRedOp_t *op, void *factor, ncclDataType_t type, ncclScalarResidence_t residence,
                  ncclComm_t comm));
SHMCCL_NCCL_CALL(ncclResult_t, ncclRedOpDestroy, (ncclRedOp_t op, ncclComm_t comm));

/* In place: send == recv. */
SHMCCL_NCCL_CALL(ncclResult_t, ncclAllReduce,
                 (const void *send, void *recv, size_t count, ncclDataType_t type, ncclRedOp_t op,
                  ncclComm_t comm, cudaStream_t stream));
SHMCCL_NCCL_CALL(ncclResult_t, ncclReduce,
                 (const void *send, void *recv, size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                  ncclComm_t comm, cudaStream_t stream));
SHMCCL_NCCL_CALL(ncclResult_t, ncclBroadcast,
                 (const void *send, void *recv, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                  cudaStream_t stream));
SHMCCL_NCCL_CALL(ncclResult_t, ncclBcast,
                 (void *buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                  cudaStream_t stream));
/* `send` has `count` elements for each rank. In place: recv == send + rank * count. */
SHMCCL_NCCL_CALL(ncclResult_t, ncclReduceScatter,
                 (const void *send, void *recv, size_t count, ncclDataType_t type, ncclRedOp_t op,
                  ncclComm_t comm, cudaStream_t stream));
/* `recv` takes `count` elements from each rank. In place: send == recv + rank * count. */
SHMCCL_NCCL_CALL(ncclResult_t, ncclAllGather,
                 (const void *send, void *recv, size_t count, ncclDataType_t type, ncclComm_t comm,
                  cudaStream_t stream));

/* ---- Send, receive and groups ---- */

/* A send and its receive have the same number of bytes. Ranks that send to each other do so in a group. */
SHMCCL_NCCL_CALL(ncclResult_t, ncclSend,
                 (const void *send, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                  cudaStream_t stream));
SHMCCL_NCCL_CALL(ncclResult_t, ncclRecv,
                 (void *recv, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                  cudaStream_t stream));

/* The outermost end starts the thread's calls together. If one of them was refused, none runs. */
SHMCCL_NCCL_CALL(ncclResult_t, ncclGroupStart, (void));
SHMCCL_NCCL_CALL(ncclResult_t, ncclGroupEnd, (void));
/* Refused with ncclInvalidUsage. It closes the group, whose calls do not run. */
SHMCCL_NCCL_CALL(ncclResult_t, ncclGroupSimulateEnd, (ncclSimInfo_t *estimate));

/* clang-format on */

#undef SHMCCL_NCCL_CALL

#ifdef __cplusplus
}
#endif

#endif
