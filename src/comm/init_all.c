/* All ranks of a communicator in one process. Set-up blocks until all have met, so each gets a thread for it.
 */
#include "base/hash.h"
#include "comm/comm.h"

#include <inttypes.h>
#include <stdio.h>

struct founding {
    char job[64];
    int size;
    const int *devices;
    const shmccl_config *config;
    pthread_mutex_t start; /* held until it is known that every rank has a thread */
    bool is_called_off;
};

struct founder {
    struct founding *founding;
    int rank;
    pthread_t thread;
    shmccl_comm *comm;
    shmccl_status status;
    char message[512];
};

static void *found_rank(void *argument)
{
    struct founder *founder = argument;
    struct founding *founding = founder->founding;
    pthread_mutex_lock(&founding->start);
    pthread_mutex_unlock(&founding->start);
    if (founding->is_called_off)
        return NULL;
    founder->status =
        shmccl_comm_init(founding->job, founder->rank, founding->size, founding->config, &founder->comm);
    if (founder->status == SHMCCL_OK && founding->devices)
        founder->status = shmccl_comm_attach_device(founder->comm, founding->devices[founder->rank]);
    struct text message = text_over(founder->message, sizeof founder->message);
    text_add(&message, "%s", shmccl_last_error());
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
    struct founding founding = {
        .size = size, .devices = devices, .config = config, .start = PTHREAD_MUTEX_INITIALIZER};
    snprintf(founding.job, sizeof founding.job, "threads-%016" PRIx64, hash_word(self_token(), ++serial));

    struct founder founders[SHMCCL_MAX_RANKS];
    shmccl_status status = SHMCCL_OK;
    int started = 0;
    pthread_mutex_lock(&founding.start);
    while (started < size && status == SHMCCL_OK) {
        founders[started] = (struct founder){.founding = &founding, .rank = started};
        status = self_start_thread("shmccl-init", found_rank, &founders[started], &founders[started].thread);
        started += status == SHMCCL_OK;
    }
    founding.is_called_off = status != SHMCCL_OK;
    pthread_mutex_unlock(&founding.start);

    for (int rank = 0; rank < started; rank++) {
        pthread_join(founders[rank].thread, NULL);
        if (status == SHMCCL_OK && founders[rank].status != SHMCCL_OK)
            status = error_set(founders[rank].status, "%s", founders[rank].message);
    }
    for (int rank = 0; rank < started; rank++) {
        if (status == SHMCCL_OK)
            comms[rank] = founders[rank].comm;
        else
            shmccl_comm_destroy(founders[rank].comm);
    }
    return status;
}
