/* Creates all ranks in one process. Init blocks until all have joined, so each rank gets a thread. */
#include "base/hash.h"
#include "comm/comm.h"

#include <inttypes.h>
#include <stdio.h>

struct init_all {
    char job[64];
    int size;
    const int *devices;
    const shmccl_config *config;
    pthread_mutex_t start; /* held until it is known that every rank has a thread */
    bool is_cancelled;
    _Atomic shmccl_status status; /* of the first rank to fail, which also writes the message */
    char message[ERROR_TEXT_BYTES];
};

struct member {
    struct init_all *init;
    int rank;
    pthread_t thread;
    shmccl_comm *comm;
};

static void *init_rank(void *argument)
{
    struct member *member = argument;
    struct init_all *init = member->init;
    pthread_mutex_lock(&init->start);
    pthread_mutex_unlock(&init->start);
    if (init->is_cancelled)
        return NULL;
    shmccl_status status = shmccl_comm_init(init->job, member->rank, init->size, init->config, &member->comm);
    if (status == SHMCCL_OK && init->devices)
        status = shmccl_comm_attach_device(member->comm, init->devices[member->rank]);
    shmccl_status none = SHMCCL_OK;
    if (status != SHMCCL_OK && atomic_compare_exchange_strong(&init->status, &none, status))
        snprintf(init->message, sizeof init->message, "%s", shmccl_last_error());
    return NULL;
}

static shmccl_status check_arguments(int size, const int *devices, shmccl_comm **comms)
{
    int most = devices ? SHMCCL_MAX_GPU_RANKS : SHMCCL_MAX_RANKS;
    if (!comms)
        return error_set(SHMCCL_ERR_ARGUMENT,
                         "comm_init_all: comms is NULL, so there is nowhere to return them");
    if (size < 1 || size > most)
        return error_set(SHMCCL_ERR_ARGUMENT, "comm_init_all: size is %d, but must be 1 to %d", size, most);
    for (int rank = 0; devices && rank < size; rank++)
        TRY(gpu_check_device(devices[rank]));
    return SHMCCL_OK;
}

shmccl_status shmccl_comm_init_all(int size, const int *devices, const shmccl_config *config,
                                   shmccl_comm **comms)
{
    static _Atomic uint64_t serial;
    TRY(check_arguments(size, devices, comms));
    struct init_all init = {
        .size = size, .devices = devices, .config = config, .start = PTHREAD_MUTEX_INITIALIZER};
    snprintf(init.job, sizeof init.job, "threads-%016" PRIx64, hash_word(self_token(), ++serial));

    struct member members[SHMCCL_MAX_RANKS];
    shmccl_status status = SHMCCL_OK;
    int started = 0;
    pthread_mutex_lock(&init.start);
    while (started < size && status == SHMCCL_OK) {
        members[started] = (struct member){.init = &init, .rank = started};
        status = self_start_thread("shmccl-init", init_rank, &members[started], &members[started].thread);
        started += status == SHMCCL_OK;
    }
    init.is_cancelled = status != SHMCCL_OK;
    pthread_mutex_unlock(&init.start);

    for (int rank = 0; rank < started; rank++)
        pthread_join(members[rank].thread, NULL);
    if (init.status != SHMCCL_OK)
        status = error_set(init.status, "%s", init.message);
    for (int rank = 0; rank < started; rank++) {
        if (status == SHMCCL_OK)
            comms[rank] = members[rank].comm;
        else
            shmccl_comm_destroy(members[rank].comm);
    }
    return status;
}
