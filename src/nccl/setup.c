/* Makes communicators. Set-up blocks until all ranks have joined, so it runs on a thread of its own. */
#include "nccl/grouping.h"
#include "nccl/id.h"
#include "nccl/newer_calls.h"

#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

/* NCCL waits for ever, and so its programs let ranks wait while one of them evaluates or saves. */
#define DEFAULT_TIMEOUT "2h"

struct setup {
    ncclComm_t comm;
    int device;
    /* An init. */
    char job[JOB_BYTES];
    int rank;
    int size;
    /* Or a split. */
    ncclComm_t parent;
    int color;
    int key;
};

static shmccl_status make_config(shmccl_config **config)
{
    shmccl_status status = shmccl_config_create(config);
    if (status == SHMCCL_OK)
        status = shmccl_config_set_default(*config, "timeout", DEFAULT_TIMEOUT);
    /* Few NCCL programs ask for the asynchronous error. */
    return status == SHMCCL_OK ? shmccl_config_set_default(*config, "on_failure", "stop") : status;
}

static shmccl_status init_or_split(const struct setup *setup, shmccl_comm **inner)
{
    if (setup->parent) {
        handle_await_turn(setup->comm, setup->parent);
        return shmccl_comm_split(setup->parent->inner, setup->color, setup->key, NULL, inner);
    }
    shmccl_config *config = NULL;
    shmccl_status status = make_config(&config);
    if (status == SHMCCL_OK)
        status = shmccl_comm_init(setup->job, setup->rank, setup->size, config, inner);
    shmccl_config_destroy(config);
    return status;
}

static void *run_setup(void *argument)
{
    struct setup *setup = argument;
    shmccl_comm *inner = NULL;
    shmccl_status status = init_or_split(setup, &inner);
    if (status == SHMCCL_OK && inner)
        status = shmccl_comm_attach_device(inner, setup->device);
    shmccl_comm *involved = inner || !setup->parent ? inner : setup->parent->inner;
    if (status != SHMCCL_OK && involved && shmccl_comm_status(involved) != SHMCCL_OK)
        result_note_logged();
    handle_end_setup(setup->comm, setup->parent, inner, status);
    free(setup);
    return NULL;
}

/* The thread starts with all signals blocked. */
static int start_thread(struct setup *setup)
{
    sigset_t all;
    sigset_t previous;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int error = pthread_create(&thread, NULL, run_setup, setup);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return error ? error : pthread_detach(thread);
}

static ncclResult_t start(const char *name, const struct setup *wanted)
{
    NCCL_TRY(grouping_include(name, wanted->comm));
    struct setup *setup = malloc(sizeof *setup);
    if (!setup)
        return result_fail(name, ncclSystemError, "out of memory");
    *setup = *wanted;
    handle_begin_setup(setup->comm, setup->parent);
    int error = start_thread(setup);
    if (error == 0)
        return ncclSuccess;
    if (setup->parent)
        handle_await_turn(setup->comm, setup->parent);
    handle_end_setup(setup->comm, setup->parent, NULL, SHMCCL_ERR_SYSTEM);
    free(setup);
    return result_fail(name, ncclSystemError, "cannot start a thread: %s", strerror(error));
}

/* Waits for the set-up, unless the end of a group or the program itself will. */
static ncclResult_t create(const char *name, struct setup *setup, bool is_blocking, ncclComm_t *comm)
{
    setup->comm = handle_create(is_blocking, NULL);
    if (!setup->comm)
        return result_fail(name, ncclSystemError, "out of memory");
    handle_retain(setup->comm);
    ncclResult_t result = start(name, setup);
    if (result == ncclSuccess && !grouping_is_open())
        result = is_blocking ? handle_outcome(name, setup->comm, true) : ncclInProgress;
    bool is_left_out = setup->parent && setup->color == NCCL_SPLIT_NOCOLOR;
    if ((result == ncclSuccess || result == ncclInProgress) && !is_left_out)
        *comm = setup->comm;
    else
        handle_close(setup->comm);
    handle_release(setup->comm);
    return result;
}

/* Every version's config begins with the same four fields. */
static ncclResult_t read_config(const char *name, const ncclConfig_t *config, bool *is_blocking)
{
    const ncclConfig_t blank = NCCL_CONFIG_INITIALIZER;
    if (!config)
        return ncclSuccess;
    if (config->magic != blank.magic || config->size < offsetof(ncclConfig_t, blocking) + sizeof(int))
        return result_fail(name, ncclInvalidArgument, "config did not start as NCCL_CONFIG_INITIALIZER");
    if (config->blocking == 0 || config->blocking == 1)
        *is_blocking = config->blocking;
    else if (config->blocking != blank.blocking)
        return result_fail(name, ncclInvalidArgument, "config.blocking is %d, but must be 0 or 1",
                           config->blocking);
    return ncclSuccess;
}

static ncclResult_t check_size(const char *name, int size)
{
    if (size <= SHMCCL_MAX_GPU_RANKS)
        return ncclSuccess;
    return result_fail(name, ncclInvalidUsage, "size is %d, but shmccl supports %d GPUs, on one node only",
                       size, SHMCCL_MAX_GPU_RANKS);
}

static ncclResult_t init_rank(const char *name, ncclComm_t *comm, int size, const ncclUniqueId *id, int rank,
                              const ncclConfig_t *config)
{
    REFUSE_NULL(name, comm);
    *comm = NULL;
    REFUSE_NULL(name, id);
    NCCL_TRY(check_size(name, size));
    if (rank < 0 || rank >= size)
        return result_fail(name, ncclInvalidArgument, "rank is %d, and size is %d", rank, size);
    struct setup setup = {.rank = rank, .size = size};
    bool is_blocking = true;
    NCCL_TRY(read_config(name, config, &is_blocking));
    NCCL_TRY(id_read_job(name, id, setup.job));
    NCCL_TRY(result_from_cuda(name, cudaGetDevice(&setup.device)));
    return create(name, &setup, is_blocking, comm);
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

static ncclResult_t split(const char *name, ncclComm_t comm, int color, int key, ncclComm_t *part,
                          const ncclConfig_t *config)
{
    REFUSE_NULL(name, part);
    *part = NULL;
    /* Checked here: on the set-up's thread it would be found while ncclGroupEnd waits for other ranks. */
    if (color < 0 && color != NCCL_SPLIT_NOCOLOR)
        return result_fail(name, ncclInvalidArgument,
                           "color is %d, but must be 0 or more, or NCCL_SPLIT_NOCOLOR", color);
    NCCL_TRY(handle_acquire_ready(name, comm));
    struct setup setup = {
        .device = shmccl_comm_device(comm->inner), .parent = comm, .color = color, .key = key};
    bool is_blocking = comm->is_blocking;
    ncclResult_t result = read_config(name, config, &is_blocking);
    if (result == ncclSuccess)
        result = create(name, &setup, is_blocking, part);
    handle_release(comm);
    return result;
}

_Static_assert(NCCL_SPLIT_NOCOLOR == SHMCCL_NO_COLOR, "colors are passed on as they are"); // NOLINT

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *part, ncclConfig_t *config)
{
    return grouping_note(split(__func__, comm, color, key, part, config));
}

static ncclResult_t adopt_all(const char *name, shmccl_comm **inners, int size, ncclComm_t *comms)
{
    int made = 0;
    while (made < size && (comms[made] = handle_create(true, inners[made])))
        made++;
    if (made == size)
        return ncclSuccess;
    for (int rank = 0; rank < size; rank++) {
        if (rank < made)
            ncclCommAbort(comms[rank]);
        else
            shmccl_comm_destroy(inners[rank]);
        comms[rank] = NULL;
    }
    return result_fail(name, ncclSystemError, "out of memory");
}

ncclResult_t ncclCommInitAll(ncclComm_t *comms, int size, const int *devices)
{
    REFUSE_NULL(__func__, comms);
    NCCL_TRY(check_size(__func__, size));
    int first_devices[SHMCCL_MAX_GPU_RANKS];
    for (int rank = 0; rank < SHMCCL_MAX_GPU_RANKS; rank++)
        first_devices[rank] = rank;
    shmccl_comm *inners[SHMCCL_MAX_GPU_RANKS];
    shmccl_config *config = NULL;
    shmccl_status status = make_config(&config);
    if (status == SHMCCL_OK)
        status = shmccl_comm_init_all(size, devices ? devices : first_devices, config, inners);
    shmccl_config_destroy(config);
    return status == SHMCCL_OK ? adopt_all(__func__, inners, size, comms)
                               : result_from_shmccl(__func__, status);
}
