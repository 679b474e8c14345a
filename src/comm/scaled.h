/* The scaled sums that a communicator's user has created. Any thread may use them. */
#ifndef SHMCCL_COMM_SCALED_H
#define SHMCCL_COMM_SCALED_H

#include "base/types.h"

#include <pthread.h>

struct scaled_sums {
    pthread_mutex_t lock;
    struct scaled_sum *entries;
    int capacity;
};

/* The factor of the created operation `op` for data of `dtype`. `name` is the call's, for errors. */
shmccl_status scaled_sums_find(struct scaled_sums *sums, const char *name, shmccl_op op, shmccl_dtype dtype,
                               union factor *factor);
void scaled_sums_free(struct scaled_sums *sums);

#endif
