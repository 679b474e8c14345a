/*
 * Looks at running jobs from outside. It only reads copies of their shared memory, through the descriptors in
 * /proc, and trusts nothing in them.
 */
#ifndef SHMCCL_CLI_STATUS_SURVEY_H
#define SHMCCL_CLI_STATUS_SURVEY_H

#include <jansson.h>
#include <sys/types.h>

/*
 * Returns an array with an object for each communicator that has a live rank, as docs/tools.md describes
 * them. It covers the jobs of `process` and of its descendants, or all of this user's if that is 0.
 */
json_t *survey_jobs(pid_t process);

/* Appends the communicators of one job, whose shared file this is. */
void survey_file(int file, json_t *communicators);

#endif
