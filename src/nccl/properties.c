/* What stays the same for a communicator's whole life. */
#include "nccl/handle.h"

#include <string.h>

struct properties {
    int rank;
    int size;
    int device;
    uint64_t identity;
};

static ncclResult_t read_properties(const char *name, ncclComm_t comm, struct properties *properties)
{
    NCCL_TRY(handle_begin_query(name, comm, handle_acquire_ready));
    *properties =
        (struct properties){imported.shmccl_comm_rank(comm->inner), imported.shmccl_comm_size(comm->inner),
                            imported.shmccl_comm_device(comm->inner), comm->identity};
    handle_end_query(comm);
    return ncclSuccess;
}

#define GETTER(name, field)                                     \
    ncclResult_t name(ncclComm_t comm, int *(field))            \
    {                                                           \
        struct properties properties;                           \
        REFUSE_NULL(__func__, field);                           \
        NCCL_TRY(read_properties(__func__, comm, &properties)); \
        *(field) = properties.field;                            \
        return ncclSuccess;                                     \
    }

GETTER(ncclCommUserRank, rank)
GETTER(ncclCommCount, size)
GETTER(ncclCommCuDevice, device)

/* The fields that are not set here are features, which are all absent, and so zero. */
ncclResult_t ncclCommQueryProperties(ncclComm_t comm, ncclCommProperties_t *properties)
{
    REFUSE_NULL(__func__, properties);
    if (properties->head.magic != NCCL_API_MAGIC || !HAS_FIELD(properties, nvmlDev))
        return result_fail(__func__, ncclInvalidUsage,
                           "properties did not start as NCCL_COMM_PROPERTIES_INITIALIZER");
    struct properties known;
    NCCL_TRY(read_properties(__func__, comm, &known));
    memset(&properties->head + 1, 0, properties->head.size - sizeof properties->head);
    properties->rank = known.rank;
    properties->nRanks = known.size;
    properties->cudaDev = known.device;
    properties->nvmlDev = -1; /* shmccl does not use NVML */
    if (HAS_FIELD(properties, nLsaTeams))
        properties->nLsaTeams = known.size;
    if (HAS_FIELD(properties, commHash))
        properties->commHash = known.identity;
    return ncclSuccess;
}

/*
 * A program's kernel can load from no other rank's memory. So each rank's LSA team is that rank alone, and
 * the rail, which has one rank of each such team, is the world. After a failure a team is empty.
 */

static ncclTeam_t find_world(const char *name, ncclComm_t comm)
{
    struct properties properties;
    if (read_properties(name, comm, &properties) != ncclSuccess)
        return (ncclTeam_t){0};
    return (ncclTeam_t){properties.size, properties.rank, 1};
}

ncclTeam_t ncclTeamWorld(ncclComm_t comm)
{
    return find_world(__func__, comm);
}

ncclTeam_t ncclTeamRail(ncclComm_t comm)
{
    return find_world(__func__, comm);
}

ncclTeam_t ncclTeamLsa(ncclComm_t comm)
{
    return find_world(__func__, comm).nRanks ? (ncclTeam_t){1, 0, 1} : (ncclTeam_t){0};
}

static int translate_rank(ncclTeam_t from, int rank, ncclTeam_t to)
{
    return to.nRanks ? to.rank + (rank - from.rank) * from.stride : -1;
}

int ncclTeamRankToWorld(ncclComm_t comm, ncclTeam_t team, int rank)
{
    return translate_rank(team, rank, ncclTeamWorld(comm));
}

int ncclTeamRankToLsa(ncclComm_t comm, ncclTeam_t team, int rank)
{
    return translate_rank(team, rank, ncclTeamLsa(comm));
}
