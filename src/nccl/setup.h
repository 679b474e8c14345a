/* Makes a communicator. Set-up blocks until all ranks have joined, so it runs on a thread of its own. */
#pragma once

#include "nccl/grouping.h"
#include "nccl/id.h"

struct setup {
    ncclComm_t parent; /* of which the caller has a reference; NULL for an init */
    int device;
    uint64_t identity;
    /* Ranks meet under this name. */
    char job[JOB_BYTES];
    int rank;
    int size;
    /* Or, if it is empty, the parent is split. */
    int color;
    int key;

    ncclComm_t comm; /* set by setup_start */
};

ncclResult_t setup_check_size(const char *name, int size);
/* The settings of a communicator that is no subgroup. */
shmccl_status setup_make_config(shmccl_config **config);

/* Waits for the set-up, unless the end of a group or the program itself will. `config` may be NULL. */
ncclResult_t setup_start(const char *name, struct setup *setup, const ncclConfig_t *config, ncclComm_t *comm);
