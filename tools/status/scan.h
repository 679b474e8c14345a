/* Takes snapshots of the communicators in jobs' shared files, from outside the jobs. */
#pragma once

#include "monitor/snapshot.h"

struct communicator {
    struct snapshot snapshot;
    bool is_wanted;
    /* The oldest control block among the communicators that are linked to this one through shared processes.
     */
    const struct control_block *job;
};

struct survey {
    struct communicator *communicators;
    size_t count;
};

/* Adds the communicators in this file that have a live rank. The file must stay open. */
void survey_add_file(struct survey *survey, int file, bool is_wanted);
/*
 * Keeps the jobs that have a wanted communicator, sorts by job and then by age, and finds the stopped ranks.
 */
void survey_finish(struct survey *survey);
void survey_free(struct survey *survey);
