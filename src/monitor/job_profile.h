/*
 * Gives all processes of a job one profile, though no communicator need have all of them as ranks.
 *
 * A communicator whose ranks do not yet share a profile makes a new one in its file. A process holds every
 * profile that it has met, adds to the newest, and moves the others' figures there. It also leaves a link in
 * those, by which their other holders open the newest through /proc. So all processes that are connected by
 * communicators come to add to the same one.
 *
 * The caller keeps these functions from running at the same time, except job_profile_count.
 */
#pragma once

#include "base/region.h"
#include "monitor/profile.h"

/* Sets up a profile in `extent`, which is zeroed and has sizeof(struct profile) at least. */
shmccl_status job_profile_create(int file, struct extent extent, uint64_t *identity);
/* Holds the profile at `offset`, with a descriptor of its own. */
shmccl_status job_profile_hold(int file, uint64_t offset, uint64_t identity);
/* Follows the links that other processes have left, leaves its own, and moves the figures. It may take
 * self_lock. */
void job_profile_merge(void);

/* The newest one that is held, or NULL. */
struct profile *job_profile(void);
uint64_t job_profile_offset(void); /* in its file */

/* From any thread of a process that holds a profile. */
void job_profile_count(enum lane_kind kind, struct call_count count);

/* This process will add no more. Tells whether it was the last that did. The profiles can still be read. */
bool job_profile_leave(void);
/* Unmaps and closes them all. */
void job_profile_close(void);
