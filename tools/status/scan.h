/* Finds running jobs from outside, through the descriptors in /proc, and takes views of them. */
#pragma once

#include "monitor/snapshot.h"

#include <sys/types.h>

struct visitor {
    /* For each communicator that has a live rank. */
    void (*visit)(const struct snapshot *snapshot, void *context);
    void *context;
};

/* Covers the jobs of `process` and of its descendants, or all of this user's if that is 0. */
void find_jobs(pid_t process, const struct visitor *visitor);

/* Covers the one job whose shared file this is. */
void scan_file(int file, const struct visitor *visitor);
