/* Finds running jobs from outside, through the descriptors in /proc, and takes views of them. */
#pragma once

#include "monitor/snapshot.h"

#include <sys/types.h>

struct surveyor {
    /* For each communicator that has a live rank. */
    void (*see)(const struct snapshot *snapshot, void *context);
    void *context;
};

/* Covers the jobs of `process` and of its descendants, or all of this user's if that is 0. */
void survey_jobs(pid_t process, const struct surveyor *surveyor);

/* Covers the one job whose shared file this is. */
void survey_file(int file, const struct surveyor *surveyor);
