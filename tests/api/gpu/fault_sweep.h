/*
 * Injects a fault into one of two ranks at each step of an attempt in turn. Checks that the other rank's
 * error names the victim, and that nothing leaks.
 */
#pragma once

#include "support/ranks.h"

#include <stdint.h>

/* A kind of fault. Its steps count from 1. */
struct fault {
    int victim;
    void (*arm)(int step);
    bool (*disarm)(int step);       /* tells whether there was such a step */
    bool (*excuses_leak)(int step); /* of CUDA objects; may be NULL */
};

/*
 * Runs on a new communicator without a device. It brackets the call under test with sweep_arm and
 * sweep_disarm, and returns that call's status.
 */
typedef shmccl_status attempt_function(struct rank *rank, int step);

void sweep_arm(const struct rank *rank, int step);
void sweep_disarm(const struct rank *rank, int step);

/* Returns how many of the faults failed the other rank. */
int sweep_faults(struct fault fault, attempt_function *attempt, const char *route);

/* Attaches the device. If the attach survives the fault by falling back, a sum must then work. */
attempt_function attempt_attach;

/* Wrappers of gpusim_set and gpusim_count. */
__attribute__((format(printf, 1, 2))) void simulator_set(const char *format, ...);
int64_t simulator_count(const char *name);
