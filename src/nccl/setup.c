#include "nccl/setup.h"

#include <signal.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

/* NCCL waits for ever, and so its programs let ranks wait while one of them evaluates or saves. */
#define DEFAULT_TIMEOUT "2h"

ncclResult_t setup_check_size(const char *name, int size)
{
    if (size <= SHMCCL_MAX_GPU_RANKS)
        return ncclSuccess;
    return result_fail(name, ncclInvalidUsage, "size is %d, but a node may have %d GPUs, and " ONE_NODE_ONLY,
                       size, SHMCCL_MAX_GPU_RANKS);
}

shmccl_status setup_make_config(shmccl_config **config)
{
    shmccl_status status = imported.shmccl_config_create(config);
    if (status == SHMCCL_OK)
        status = imported.shmccl_config_set_default(*config, "timeout", DEFAULT_TIMEOUT);
    /* Few NCCL programs ask for the asynchronous error. */
    return status == SHMCCL_OK ? imported.shmccl_config_set_default(*config, "on_failure", "stop") : status;
}

static bool is_split(const struct setup *setup)
{
    return setup->parent && !setup->job[0];
}

static shmccl_status init_or_split(const struct setup *setup, shmccl_comm **inner)
{
    if (is_split(setup)) {
        handle_await_turn(setup->comm, setup->parent);
        return imported.shmccl_comm_split(setup->parent->inner, setup->color, setup->key, NULL, inner);
    }
    shmccl_config *config = NULL;
    shmccl_status status = setup_make_config(&config);
    if (status == SHMCCL_OK)
        status = imported.shmccl_comm_init(setup->job, setup->rank, setup->size, config, inner);
    imported.shmccl_config_destroy(config);
    return status;
}

static void *run_setup(void *argument)
{
    struct setup *setup = argument;
    shmccl_comm *inner = NULL;
    shmccl_status status = init_or_split(setup, &inner);
    if (status == SHMCCL_OK && inner)
        status = imported.shmccl_comm_attach_device(inner, setup->device);
    shmccl_comm *involved = inner || !is_split(setup) ? inner : setup->parent->inner;
    if (status != SHMCCL_OK && involved && imported.shmccl_comm_status(involved) != SHMCCL_OK)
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
    handle_begin_setup(setup->comm, setup->parent, is_split(setup));
    int error = start_thread(setup);
    if (error == 0)
        return ncclSuccess;
    handle_end_setup(setup->comm, setup->parent, NULL, SHMCCL_ERR_SYSTEM);
    free(setup);
    return result_fail(name, ncclSystemError, "cannot start a thread: %s", strerror(error));
}

/* Every version's config begins with the same four fields. */
static ncclResult_t read_config(const char *name, const ncclConfig_t *config, bool *is_blocking)
{
    if (!config)
        return ncclSuccess;
    if (config->magic != NCCL_API_MAGIC || config->size < offsetof(ncclConfig_t, blocking) + sizeof(int))
        return result_fail(name, ncclInvalidArgument, "config did not start as NCCL_CONFIG_INITIALIZER");
    if (config->blocking == 0 || config->blocking == 1)
        *is_blocking = config->blocking;
    else if (config->blocking != NCCL_CONFIG_UNDEF_INT)
        return result_fail(name, ncclInvalidArgument, "config.blocking is %d, but must be 0 or 1",
                           config->blocking);
    return ncclSuccess;
}

ncclResult_t setup_start(const char *name, struct setup *setup, const ncclConfig_t *config, ncclComm_t *comm)
{
    bool is_blocking = !setup->parent || setup->parent->is_blocking;
    NCCL_TRY(read_config(name, config, &is_blocking));
    setup->comm = handle_create(is_blocking, setup->identity, NULL);
    if (!setup->comm)
        return result_fail(name, ncclSystemError, "out of memory");
    handle_retain(setup->comm);
    ncclResult_t result = start(name, setup);
    if (result == ncclSuccess && !grouping_is_open())
        result = is_blocking ? handle_outcome(name, setup->comm, true) : ncclInProgress;
    bool is_left_out = is_split(setup) && setup->color == NCCL_SPLIT_NOCOLOR;
    if ((result == ncclSuccess || result == ncclInProgress) && !is_left_out)
        *comm = setup->comm;
    else
        handle_close(setup->comm);
    handle_release(setup->comm);
    return result;
}
