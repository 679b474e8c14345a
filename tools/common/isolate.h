/* Runs a function in a child process, so that the command never loads the CUDA driver and survives a hang. */
#pragma once

#include <shmccl/shmccl.h>

/* Starting the driver can take a long time on a box of many idle cards. */
#define SECONDS_TO_START_CUDA 60

/*
 * The probe works on a copy of `data`, which is copied back however it ends, so partial results survive.
 * Returns its status and last error; SHMCCL_ERR_TIMEOUT if it was killed after `seconds`, and
 * SHMCCL_ERR_SYSTEM if it crashed. `what` names it in those two messages.
 */
shmccl_status isolate(const char *what, double seconds, shmccl_status (*probe)(void *data), void *data,
                      size_t bytes);

/* Inside a probe of many steps: gives it `seconds` from now on, in place of what it had left. */
void isolate_renew(double seconds);
