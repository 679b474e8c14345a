/*
 * Finds and kills this process's descendants. The process must be a subreaper, so that orphans stay its own.
 */
#pragma once

#include <stddef.h>
#include <sys/types.h>

struct processes {
    pid_t *ids; /* the caller frees it */
    size_t count;
};

/*
 * Leaves out those in `spared` (which may be NULL) and their own descendants. Empty without a usable /proc.
 */
struct processes descendants_list(const struct processes *spared);

/*
 * Kills and reaps them, until none is left that this process may signal. After a few seconds it gives up, and
 * names those that remain on stderr.
 */
void descendants_kill(const struct processes *spared);
