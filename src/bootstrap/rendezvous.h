/*
 * The named file in /dev/shm through which ranks find each other. Whoever comes first creates it.
 *
 * Two byte-range locks keep it right; the kernel drops both when a process dies. The latch is exclusive, and
 * is held to create, examine, join or unlink the file. The presence lock is shared, and held by every rank
 * that waits inside. So a file whose presence lock is free, seen under the latch, is a leftover. Only a
 * holder of the latch unlinks, and only while the name still leads to the file that it latched.
 */
#pragma once

#include <shmccl/shmccl.h>

struct rendezvous_file {
    char name[128];
    int file;
    size_t bytes; /* when it was latched; 0 if it is new */
};

/* Opens or creates the job's file, and returns with the latch held. Removes this user's leftovers of any job.
 */
shmccl_status rendezvous_lock(const char *job, double timeout, struct rendezvous_file *rendezvous);
/* Takes the presence lock. */
shmccl_status rendezvous_enter(const struct rendezvous_file *rendezvous);
void rendezvous_unlink(const struct rendezvous_file *rendezvous);
void rendezvous_unlock(const struct rendezvous_file *rendezvous);
/* Drops both locks, and removes the name if nobody else waits. The file stays open. */
void rendezvous_leave(const struct rendezvous_file *rendezvous);
