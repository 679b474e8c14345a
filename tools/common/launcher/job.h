/* What `shmccl run` starts, and how one rank of it is started. */
#pragma once

#include "tools/common/launcher/binding.h"

#include <signal.h>
#include <stdbool.h>

struct job {
    char **command; /* ends in NULL */
    int size;
    bool tags_output;
    double grace; /* seconds between the request to end and SIGKILL */
    struct share shares[SHMCCL_MAX_RANKS];
    sigset_t signal_mask; /* the one that the launcher was started with */
};

/* Puts the variables that all ranks share, among them a new job name, into this process's environment. */
shmccl_status job_export_variables(const struct job *job);

/*
 * Starts a rank that dies with the calling thread, with `output` as its stdout and stderr. Returns 0, or else
 * reports the failure and returns the exit status that a shell would.
 */
int job_start_rank(const struct job *job, int rank, const int output[2], pid_t *process);
