/* Takes snapshots of the communicators in a job's shared file, from outside the job. */
#pragma once

#include "monitor/snapshot.h"

struct visitor {
    /* Called for each communicator that has a live rank. */
    void (*visit)(const struct snapshot *snapshot, void *context);
    void *context;
};

/* Visits the communicators of the job whose shared file this is. */
void scan_file(int file, const struct visitor *visitor);
