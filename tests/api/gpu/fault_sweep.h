/* Strikes one of two ranks at each step of an attempt in turn, and checks that it is named and nothing leaks.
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

/* Runs on a new communicator without a device, brackets its subject with the next two, and returns its
 * status. */
typedef shmccl_status attempt_function(struct rank *rank, int step);

void sweep_arm(const struct rank *rank, int step);
void sweep_disarm(const struct rank *rank, int step);

/* Returns how many of the faults failed the other rank. */
int sweep_faults(struct fault fault, attempt_function *attempt, const char *route);

/* An attach that gets over the fault, by falling back, must work. */
attempt_function attempt_attach;

/* Of gpusim_set and gpusim_count. */
__attribute__((format(printf, 1, 2))) void simulator_set(const char *format, ...);
int64_t simulator_count(const char *name);
