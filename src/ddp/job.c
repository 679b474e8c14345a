#include "ddp/job.h"

#include "base/launch.h"
#include "base/self.h"

#include <stdio.h>
#include <stdlib.h>

/* Long enough for the primary to evaluate or save a large model while the others wait. */
#define DEFAULT_TIMEOUT "2h"

shmccl_status job_agree(shmccl_comm *comm, shmccl_status own)
{
    char message[ERROR_TEXT_BYTES] = "";
    if (own != SHMCCL_OK)
        snprintf(message, sizeof message, "%s", shmccl_last_error());

    int32_t status = own;
    int32_t statuses[SHMCCL_MAX_RANKS];
    TRY(shmccl_all_gather(&status, statuses, 1, SHMCCL_INT32, comm, SHMCCL_HOST));
    for (int rank = 0; rank < shmccl_comm_size(comm); rank++) {
        if (statuses[rank] == SHMCCL_OK)
            continue;
        TRY(shmccl_broadcast(message, message, sizeof message, SHMCCL_UINT8, rank, comm, SHMCCL_HOST));
        return error_set((shmccl_status)statuses[rank], "%s", message);
    }
    return own;
}

static shmccl_status init_comm(const shmccl_config *given, shmccl_comm **comm)
{
    shmccl_config *config;
    TRY(shmccl_config_copy(given, &config));
    shmccl_status status = shmccl_config_set_default(config, "timeout", DEFAULT_TIMEOUT);
    if (status == SHMCCL_OK)
        status = shmccl_comm_init_env(config, comm);
    shmccl_config_destroy(config);
    return status;
}

static shmccl_status choose_device(shmccl_ddp_backend backend, const struct launch *launch, int *device)
{
    int count = backend == SHMCCL_DDP_CPU ? 0 : shmccl_device_count();
    if (count == 0 && backend == SHMCCL_DDP_GPU)
        return error_set(SHMCCL_ERR_UNSUPPORTED,
                         "rank %d was asked to train on a GPU, but finds none; check the driver, "
                         "CUDA_VISIBLE_DEVICES, and that shmccl was built with CUDA",
                         launch->rank);
    *device = count == 0 ? -1 : launch->local_rank % count;
    return SHMCCL_OK;
}

shmccl_status shmccl_ddp_init(shmccl_ddp_backend backend, const shmccl_config *config, shmccl_ddp **ddp)
{
    REFUSE_NULL(ddp);
    TRY(group_refuse(__func__));
    if (backend != SHMCCL_DDP_AUTO && backend != SHMCCL_DDP_CPU && backend != SHMCCL_DDP_GPU)
        return error_set(SHMCCL_ERR_ARGUMENT, "%s: there is no backend %d", __func__, (int)backend);
    struct launch launch;
    TRY(launch_read(&launch));
    if (launch.local_size < launch.size)
        return error_set(SHMCCL_ERR_UNSUPPORTED,
                         "DDP training supports one node only, but %d of this job's %d ranks are elsewhere",
                         launch.size - launch.local_size, launch.size);

    shmccl_comm *comm;
    TRY(init_comm(config, &comm));
    int device = -1;
    shmccl_status status = job_agree(comm, choose_device(backend, &launch, &device));
    if (status == SHMCCL_OK)
        status = shmccl_ddp_init_comm(comm, device, ddp);
    if (status == SHMCCL_OK)
        (*ddp)->owns_comm = true;
    else
        shmccl_comm_destroy(comm);
    return status;
}

shmccl_status shmccl_ddp_init_comm(shmccl_comm *comm, int device, shmccl_ddp **ddp)
{
    REFUSE_NULL(comm);
    REFUSE_NULL(ddp);
    if (device < -1 || (device >= 0 && device >= shmccl_device_count()))
        return error_set(SHMCCL_ERR_ARGUMENT, "%s: device %d is neither -1 nor one of the %d GPUs", __func__,
                         device, shmccl_device_count());
    shmccl_ddp *made = malloc(sizeof *made);
    if (!made)
        return error_system("%s", __func__);
    *made = (shmccl_ddp){.comm = comm, .device = device};
    *ddp = made;
    return SHMCCL_OK;
}

void shmccl_ddp_close(shmccl_ddp *ddp)
{
    if (ddp && ddp->owns_comm)
        shmccl_comm_destroy(ddp->comm);
    free(ddp);
}

/* Guards every job's model_comms. It is held during aborts, which take self_lock. */
static pthread_mutex_t lists_lock = PTHREAD_MUTEX_INITIALIZER;

shmccl_status job_add_model_comm(shmccl_ddp *ddp, struct model_comm *model_comm, shmccl_comm *comm)
{
    pthread_mutex_lock(&lists_lock);
    model_comm->comm = comm;
    LIST_INSERT_HEAD(&ddp->model_comms, model_comm, link);
    pthread_mutex_unlock(&lists_lock);
    /* An abort that came before this entry was listed has failed the job's communicator. */
    shmccl_status status = shmccl_comm_status(ddp->comm);
    if (status == SHMCCL_ERR_ABORTED)
        shmccl_comm_abort(comm);
    return status;
}

void job_remove_model_comm(struct model_comm *model_comm)
{
    if (!model_comm->comm)
        return;
    pthread_mutex_lock(&lists_lock);
    LIST_REMOVE(model_comm, link);
    pthread_mutex_unlock(&lists_lock);
}

void shmccl_ddp_abort(shmccl_ddp *ddp)
{
    if (!ddp)
        return;
    shmccl_comm_abort(ddp->comm);
    pthread_mutex_lock(&lists_lock);
    for (const struct model_comm *each = LIST_FIRST(&ddp->model_comms); each; each = LIST_NEXT(each, link))
        shmccl_comm_abort(each->comm);
    pthread_mutex_unlock(&lists_lock);
}

shmccl_comm *shmccl_ddp_comm(const shmccl_ddp *ddp)
{
    return ddp ? ddp->comm : NULL;
}

int shmccl_ddp_rank(const shmccl_ddp *ddp)
{
    return shmccl_comm_rank(shmccl_ddp_comm(ddp));
}

int shmccl_ddp_size(const shmccl_ddp *ddp)
{
    return shmccl_comm_size(shmccl_ddp_comm(ddp));
}

int shmccl_ddp_device(const shmccl_ddp *ddp)
{
    return ddp ? ddp->device : -1;
}

bool shmccl_ddp_is_primary(const shmccl_ddp *ddp)
{
    return shmccl_ddp_rank(ddp) == PRIMARY;
}

shmccl_status shmccl_ddp_barrier(shmccl_ddp *ddp)
{
    REFUSE_NULL(ddp);
    return shmccl_barrier(ddp->comm);
}

shmccl_status shmccl_ddp_on_primary(shmccl_ddp *ddp, shmccl_ddp_task *task, void *context)
{
    REFUSE_NULL(ddp);
    REFUSE_NULL(task);
    TRY(group_refuse(__func__));
    const char *reason = shmccl_ddp_is_primary(ddp) ? task(context) : NULL;
    return job_agree(ddp->comm,
                     reason ? error_set(SHMCCL_ERR_ABORTED, "on the primary: %s", reason) : SHMCCL_OK);
}

/* The buffer of the broadcast: on the primary the caller's own, elsewhere new memory. */
static shmccl_status choose_buffer(const shmccl_ddp *ddp, bool primary, void *const *bytes, size_t length,
                                   void **buffer)
{
    if (length == 0)
        return SHMCCL_OK;
    *buffer = primary ? *bytes : malloc(length);
    if (*buffer)
        return SHMCCL_OK;
    if (primary)
        return error_set(SHMCCL_ERR_ARGUMENT,
                         "shmccl_ddp_broadcast: on the primary *bytes is NULL, but *length is %zu", length);
    return error_system("rank %d has no room for the primary's %zu bytes", shmccl_ddp_rank(ddp), length);
}

shmccl_status shmccl_ddp_broadcast(shmccl_ddp *ddp, void **bytes, size_t *length)
{
    REFUSE_NULL(ddp);
    REFUSE_NULL(bytes);
    REFUSE_NULL(length);
    TRY(group_refuse(__func__));
    bool primary = shmccl_ddp_is_primary(ddp);
    uint64_t count = primary ? *length : 0;
    TRY(shmccl_broadcast(&count, &count, 1, SHMCCL_UINT64, PRIMARY, ddp->comm, SHMCCL_HOST));

    void *buffer = NULL;
    shmccl_status status = job_agree(ddp->comm, choose_buffer(ddp, primary, bytes, count, &buffer));
    if (status == SHMCCL_OK)
        status = shmccl_broadcast(buffer, buffer, count, SHMCCL_UINT8, PRIMARY, ddp->comm, SHMCCL_HOST);
    if (primary)
        return status;
    if (status != SHMCCL_OK) {
        free(buffer);
        return status;
    }
    *bytes = buffer;
    *length = count;
    return SHMCCL_OK;
}

shmccl_status shmccl_ddp_totals(shmccl_ddp *ddp, double *loss, uint64_t *tokens)
{
    REFUSE_NULL(ddp);
    REFUSE_NULL(loss);
    REFUSE_NULL(tokens);
    TRY(shmccl_all_reduce(loss, loss, 1, SHMCCL_FLOAT64, SHMCCL_SUM, ddp->comm, SHMCCL_HOST));
    return shmccl_all_reduce(tokens, tokens, 1, SHMCCL_UINT64, SHMCCL_SUM, ddp->comm, SHMCCL_HOST);
}
