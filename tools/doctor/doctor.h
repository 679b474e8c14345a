/* The state that the checks of `shmccl doctor` share, and how they report a finding. */
#pragma once

#include "plan/settings.h"
#include "tools/common/gpu/inventory.h"

#include <jansson.h>

enum level {
    LEVEL_OK,
    LEVEL_NOTE,    /* worth knowing, with nothing wrong */
    LEVEL_WARNING, /* it works, but slower or with a risk */
    LEVEL_PROBLEM,
    LEVEL_COUNT
};

/* What the checks know of the machine, and what they have found. */
struct doctor {
    const char *root; /* what is put before /sys and /dev/shm; "" for this machine */
    double timeout;   /* seconds for one transfer */
    bool prints;
    struct settings settings;
    struct inventory inventory;
    struct machine machine;
    uint64_t loaded;                            /* the GPUs whose links were read under load */
    uint64_t working_p2p[SHMCCL_MAX_GPU_RANKS]; /* claimed both ways, and no transfer has failed */
    bool has_p2p_claims;
    bool has_p2p_faults;
    bool must_avoid_p2p; /* it hangs or crashes */
    json_t *findings;
    int counts[LEVEL_COUNT];
};

/* The finding is a whole sentence, and so is the remedy, which may be NULL. */
void doctor_add(struct doctor *doctor, enum level level, const char *check, const char *remedy,
                const char *format, ...) PRINTF_LIKE(5);
/* "GPU 2", "GPUs 0, 1 and 3" */
struct phrase phrase_gpus(uint64_t mask);
