/*
 * The rendezvous file, in /dev/shm, through which ranks find each other. Whoever comes first creates it.
 *
 * It has two byte-range locks, and the kernel drops both when a process dies. The exclusive lock is held to
 * create, examine, join or unlink the file. The presence lock is shared, and held by every rank that waits
 * there. So a file whose presence lock is free, seen under the exclusive lock, is a stale file of a dead job.
 * Only a holder of the exclusive lock unlinks, and only while the name still leads to the locked file.
 */
#pragma once

#include <shmccl/shmccl.h>

struct rendezvous_file {
    char name[128];
    int file;
    size_t bytes; /* its size when it was locked; 0 if it is new */
};

/* Opens or creates the job's file, and takes the exclusive lock. Removes all of this user's stale files. */
shmccl_status rendezvous_lock(const char *job, double timeout, struct rendezvous_file *rendezvous);
/* Takes the presence lock. */
shmccl_status rendezvous_enter(const struct rendezvous_file *rendezvous);
void rendezvous_unlink(const struct rendezvous_file *rendezvous);
void rendezvous_unlock(const struct rendezvous_file *rendezvous);
/* Drops both locks, and removes the name if nobody else waits. The file stays open. */
void rendezvous_leave(const struct rendezvous_file *rendezvous);
