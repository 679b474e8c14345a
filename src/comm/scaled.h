/* The scaled sums that a communicator's user has created. Any thread may use them. */
#pragma once

#include "plan/call.h"

#include <pthread.h>

struct scaled_sums {
    pthread_mutex_t lock;
    struct scaled_sum *entries;
    int capacity;
    int first_unused; /* the index that starts a list of them; the capacity ends it */
};

/* `name` is that of the public call, for errors. */
shmccl_status scaled_sums_add(struct scaled_sums *sums, const char *name, const void *factor,
                              shmccl_dtype dtype, bool is_on_device, shmccl_op *op);
shmccl_status scaled_sums_remove(struct scaled_sums *sums, const char *name, shmccl_op op);
/* Gives `call` the factor of the created operation `op`. */
shmccl_status scaled_sums_find(struct scaled_sums *sums, const char *name, shmccl_op op, struct call *call);
void scaled_sums_free(struct scaled_sums *sums);
