#include "nccl/init.h"

#include "base/hash.h"
#include "nccl/under_exec.h"

ncclResult_t init_rank(const char *name, ncclComm_t *comm, int size, const ncclUniqueId *id, int rank,
                       const ncclConfig_t *config)
{
    REFUSE_NULL(name, comm);
    *comm = NULL;
    REFUSE_NULL(name, id);
    NCCL_TRY(under_exec_check_size(name, size));
    NCCL_TRY(setup_check_size(name, size));
    if (rank < 0 || rank >= size)
        return result_fail(name, ncclInvalidArgument, "rank is %d, and size is %d", rank, size);
    struct setup setup = {.rank = rank, .size = size};
    NCCL_TRY(id_read_job(name, id, setup.job));
    setup.identity = hash_text(0, setup.job);
    NCCL_TRY(result_of_loading(name));
    NCCL_TRY(result_from_cuda(name, imported.cudaGetDevice(&setup.device)));
    under_exec_announce(rank);
    return setup_start(name, &setup, config, comm);
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int size, ncclUniqueId id, int rank)
{
    return grouping_note(init_rank(__func__, comm, size, &id, rank, NULL));
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t *config)
{
    return grouping_note(init_rank(__func__, comm, size, &id, rank, config));
}

/* Several ids spread NCCL's rendezvous over hosts. All ranks give the same ones, so the first will do. */
ncclResult_t ncclCommInitRankScalable(ncclComm_t *comm, int size, int rank, int id_count, ncclUniqueId *ids,
                                      ncclConfig_t *config)
{
    if (id_count < 1)
        return grouping_note(result_fail(__func__, ncclInvalidArgument, "the number of ids is %d", id_count));
    return grouping_note(init_rank(__func__, comm, size, ids, rank, config));
}

static ncclResult_t adopt_all(const char *name, shmccl_comm **inners, int size, uint64_t identity,
                              ncclComm_t *comms)
{
    int made = 0;
    while (made < size && (comms[made] = handle_create(true, identity, inners[made])))
        made++;
    if (made == size)
        return ncclSuccess;
    for (int rank = 0; rank < size; rank++) {
        if (rank < made)
            ncclCommAbort(comms[rank]);
        else
            imported.shmccl_comm_destroy(inners[rank]);
        comms[rank] = NULL;
    }
    return result_fail(name, ncclSystemError, "out of memory");
}

ncclResult_t ncclCommInitAll(ncclComm_t *comms, int size, const int *devices)
{
    REFUSE_NULL(__func__, comms);
    NCCL_TRY(setup_check_size(__func__, size));
    NCCL_TRY(result_of_loading(__func__));
    uint64_t identity;
    NCCL_TRY(id_draw(__func__, &identity, sizeof identity));
    under_exec_announce(0);
    int first_devices[SHMCCL_MAX_GPU_RANKS];
    for (int rank = 0; rank < SHMCCL_MAX_GPU_RANKS; rank++)
        first_devices[rank] = rank;
    shmccl_comm *inners[SHMCCL_MAX_GPU_RANKS];
    shmccl_config *config = NULL;
    shmccl_status status = setup_make_config(&config);
    if (status == SHMCCL_OK)
        status = imported.shmccl_comm_init_all(size, devices ? devices : first_devices, config, inners);
    imported.shmccl_config_destroy(config);
    return status == SHMCCL_OK ? adopt_all(__func__, inners, size, identity, comms)
                               : result_from_shmccl(__func__, status);
}
