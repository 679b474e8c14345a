/*
 * The calls for features that shmccl lacks. A program links to them even if it never makes them, and could
 * not start without them. Most read no argument, so they declare none.
 */
#include "nccl/grouping.h"

static ncclResult_t refuse(const char *name, const char *feature)
{
    return grouping_note(result_fail(name, ncclInvalidUsage, "shmccl has no %s", feature));
}

/* For a call that returns no ncclResult_t. `nothing` is a value that no success gives. */
#define LACKS_AND_RETURNS(name, feature, type, nothing) \
    type name(void);                                    \
    type name(void)                                     \
    {                                                   \
        refuse(#name, feature);                         \
        return nothing;                                 \
    }
#define LACKS(name, feature) LACKS_AND_RETURNS(name, feature, ncclResult_t, ncclInvalidUsage)

#define SYMMETRIC_MEMORY "symmetric memory"
LACKS(ncclPutSignal, SYMMETRIC_MEMORY)
LACKS(ncclSignal, SYMMETRIC_MEMORY)
LACKS(ncclWaitSignal, SYMMETRIC_MEMORY)
LACKS(ncclGetLsaDevicePointer, SYMMETRIC_MEMORY)
LACKS(ncclGetLsaMultimemDevicePointer, SYMMETRIC_MEMORY)
LACKS(ncclGetMultimemDevicePointer, SYMMETRIC_MEMORY)
LACKS(ncclGetPeerDevicePointer, SYMMETRIC_MEMORY)
LACKS(ncclGetCftDeviceLeInfo, SYMMETRIC_MEMORY)
LACKS(ncclGetMultimemDeviceLeInfo, SYMMETRIC_MEMORY)
LACKS(ncclGetPeerDeviceLeInfo, SYMMETRIC_MEMORY)

#define DEVICE_API "device API"
LACKS(ncclDevCommCreate, DEVICE_API)
LACKS(ncclDevCommDestroy, DEVICE_API)
LACKS(ncclGinBarrierCreateRequirement, DEVICE_API)
LACKS(ncclGinInboxA2ACreateRequirement, DEVICE_API)
LACKS(ncclGinOutboxCreateRequirement, DEVICE_API)
LACKS(ncclLsaBarrierCreateRequirement, DEVICE_API)
LACKS(ncclLLA2ACreateRequirement, DEVICE_API)
LACKS_AND_RETURNS(ncclLLA2ACalcSlots, DEVICE_API, int, -1)
LACKS_AND_RETURNS(ncclTeamCft, DEVICE_API, ncclTeam_t, (ncclTeam_t){0})
LACKS_AND_RETURNS(ncclTeamCftMultimem, DEVICE_API, ncclTeam_t, (ncclTeam_t){0})

#define PARAMETERS "NCCL_* parameters; `shmccl settings` lists its own"
LACKS(ncclParamBind, PARAMETERS)
LACKS(ncclParamGet, PARAMETERS)
LACKS(ncclParamGetAllParameterKeys, PARAMETERS)
LACKS(ncclParamGetI8, PARAMETERS)
LACKS(ncclParamGetI16, PARAMETERS)
LACKS(ncclParamGetI32, PARAMETERS)
LACKS(ncclParamGetI64, PARAMETERS)
LACKS(ncclParamGetU8, PARAMETERS)
LACKS(ncclParamGetU16, PARAMETERS)
LACKS(ncclParamGetU32, PARAMETERS)
LACKS(ncclParamGetU64, PARAMETERS)
LACKS(ncclParamGetParameter, PARAMETERS)
LACKS(ncclParamGetStr, PARAMETERS)
LACKS_AND_RETURNS(ncclParamDumpAll, PARAMETERS, void, )
LACKS_AND_RETURNS(ncclResetDebugInit, PARAMETERS, void, )

/* Programs call it instead of ncclGroupEnd, so it closes the group, which then runs nothing. */
ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t *estimate)
{
    (void)estimate;
    ncclResult_t result = refuse(__func__, "estimates of a group's time");
    if (grouping_is_open())
        ncclGroupEnd();
    return result;
}

/* It asks that NCCL's TCP sockets be encrypted. shmccl opens none, so that holds already. */
ncclResult_t ncclSetEncryption(const struct versioned *config);
ncclResult_t ncclSetEncryption(const struct versioned *config)
{
    if (config && config->magic != NCCL_API_MAGIC)
        return result_fail(__func__, ncclInvalidArgument,
                           "config did not start as NCCL_ENCRYPTION_CONFIG_INITIALIZER");
    return ncclSuccess;
}
