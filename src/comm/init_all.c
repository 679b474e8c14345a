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
    _Atomic shmccl_status status; /* of the first rank to fail, which also writes the message */
    char message[ERROR_TEXT_BYTES];
};

struct founder {
    struct founding *founding;
    int rank;
    pthread_t thread;
    shmccl_comm *comm;
};

static void *found_rank(void *argument)
{
    struct founder *founder = argument;
    struct founding *founding = founder->founding;
    pthread_mutex_lock(&founding->start);
    pthread_mutex_unlock(&founding->start);
    if (founding->is_called_off)
        return NULL;
    shmccl_status status =
        shmccl_comm_init(founding->job, founder->rank, founding->size, founding->config, &founder->comm);
    if (status == SHMCCL_OK && founding->devices)
        status = shmccl_comm_attach_device(founder->comm, founding->devices[founder->rank]);
    shmccl_status none = SHMCCL_OK;
    if (status != SHMCCL_OK && atomic_compare_exchange_strong(&founding->status, &none, status)) {
        struct text message = text_over(founding->message, sizeof founding->message);
        text_add(&message, "%s", shmccl_last_error());
    }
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

    for (int rank = 0; rank < started; rank++)
        pthread_join(founders[rank].thread, NULL);
    if (founding.status != SHMCCL_OK)
        status = error_set(founding.status, "%s", founding.message);
    for (int rank = 0; rank < started; rank++) {
        if (status == SHMCCL_OK)
            comms[rank] = founders[rank].comm;
        else
            shmccl_comm_destroy(founders[rank].comm);
    }
    return status;
}
