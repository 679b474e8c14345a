/*
 * The calls of NCCL 2.25 to 2.32 that shmccl serves, for programs that were built with NVIDIA's header or
 * that look them up by name. Our header leaves them out: one that claims 2.28 would also have to bring the
 * device API, and programs for older versions define some of these names themselves.
 */
#pragma once

#include <nccl.h>
#include <stdbool.h>
#include <stdint.h>

/* What ncclGetVersion says: the release whose symbols this library has. */
#define LIBRARY_VERSION_CODE NCCL_VERSION(2, 32, 3)

/* NCCL's structures begin with their size, this number and their version, and only ever gain fields. */
#define NCCL_API_MAGIC 0xcafebeef
struct versioned {
    size_t size;
    unsigned magic;
    unsigned version;
};
#define HAS_FIELD(object, field) \
    ((const char *)(&(object)->field + 1) <= (const char *)(object) + (object)->head.size)

/* ---- Collectives ---- */

ncclResult_t ncclAlltoAll(const void *send, void *recv, size_t count, ncclDataType_t type, ncclComm_t comm,
                          cudaStream_t stream);
ncclResult_t ncclGather(const void *send, void *recv, size_t count, ncclDataType_t type, int root,
                        ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclScatter(const void *send, void *recv, size_t count, ncclDataType_t type, int root,
                         ncclComm_t comm, cudaStream_t stream);

/* The last argument of ncclAllReduceConfig and its like. */
typedef struct {
    struct versioned head;
    void *ext;
    int minCTAs, maxCTAs, nvlsCTAs, cgaClusterSize;
    const char *algSelection;
    int forceAlgSelection;
    int CTAPolicy;
    uint64_t userProfilerTag;
    cudaEvent_t launchCompletionEvent;
} ncclCollConfig_t;

/* ---- Communicators ---- */

#define NCCL_SHRINK_ABORT 1

ncclResult_t ncclCommRevoke(ncclComm_t comm, int flags);
ncclResult_t ncclCommShrink(ncclComm_t comm, int *excluded, int excluded_count, ncclComm_t *smaller,
                            ncclConfig_t *config, int flags);
ncclResult_t ncclCommGetUniqueId(ncclComm_t comm, ncclUniqueId *id);
ncclResult_t ncclCommGrow(ncclComm_t comm, int size, const ncclUniqueId *id, int rank, ncclComm_t *larger,
                          ncclConfig_t *config);

typedef struct {
    struct versioned head;
    int rank, nRanks, cudaDev, nvmlDev;
    bool deviceApiSupport, multimemSupport;
    int ginType;
    int nLsaTeams;
    bool hostRmaSupport;
    int railedGinType;
    uint64_t commHash;
} ncclCommProperties_t;

typedef struct {
    int nRanks, rank, stride;
} ncclTeam_t;

ncclResult_t ncclCommQueryProperties(ncclComm_t comm, ncclCommProperties_t *properties);
ncclTeam_t ncclTeamWorld(ncclComm_t comm);
ncclTeam_t ncclTeamRail(ncclComm_t comm);
ncclTeam_t ncclTeamLsa(ncclComm_t comm);
int ncclTeamRankToWorld(ncclComm_t comm, ncclTeam_t team, int rank);
int ncclTeamRankToLsa(ncclComm_t comm, ncclTeam_t team, int rank);

/* ---- Memory ---- */

#define NCCL_SUSPEND_MEM 1

typedef enum {
    ncclStatGpuMemSuspend,
    ncclStatGpuMemSuspended,
    ncclStatGpuMemPersist,
    ncclStatGpuMemTotal
} ncclCommMemStat_t;

ncclResult_t ncclCommSuspend(ncclComm_t comm, int flags);
ncclResult_t ncclCommResume(ncclComm_t comm);
ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t statistic, uint64_t *value);

typedef struct ncclWindow_vidmem *ncclWindow_t;

ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void *buffer, size_t bytes, ncclWindow_t *window,
                                    int flags);
ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t window);
ncclResult_t ncclWinGetUserPtr(ncclComm_t comm, ncclWindow_t window, void **buffer);
