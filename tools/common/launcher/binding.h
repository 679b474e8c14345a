/* Shares the launcher's CPUs out among the ranks. */
#pragma once

#include <shmccl/shmccl.h>

#include <hwloc.h>
#include <sched.h>
#include <stdbool.h>

struct share {
    bool is_bound; /* if not, the rank keeps all of the launcher's CPUs */
    cpu_set_t cpus;
    int threads; /* how many it can keep busy: its number of cores, and at least 1 */
};

/*
 * Hands out all `allowed` CPUs, so that each rank gets an even share of each kind of core: whole neighbouring
 * cores if the kind has enough, else hardware threads. Ranks that outnumber even those share the whole kind.
 * `preferred` is NULL or has a set for each rank, which decides where a share lies but never how large it is.
 */
void binding_divide(hwloc_topology_t machine, const cpu_set_t *allowed, const cpu_set_t *preferred, int size,
                    struct share *shares);
