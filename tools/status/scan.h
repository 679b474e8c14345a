/* Takes snapshots of the communicators in jobs' shared files, from outside the jobs. */
#pragma once

#include "monitor/profile.h"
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
    int *files;
    size_t file_count;
};

/* Adds the communicators in this file that have a live rank. The file must stay open. */
void survey_add_file(struct survey *survey, int file, bool is_wanted);
/*
 * Keeps the jobs that have a wanted communicator, sorts by job and then by age, and finds the stopped ranks.
 */
void survey_finish(struct survey *survey);
/* A copy of the job's profile, for free(). NULL if it runs without SHMCCL_REPORT. */
struct profile *survey_read_profile(const struct survey *survey, const struct control_block *job);
void survey_free(struct survey *survey);
