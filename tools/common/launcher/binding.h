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
 * Gives each rank an even share of the `allowed` CPUs among those that it prefers: whole neighbouring cores
 * if there are enough, else hardware threads. Ranks that outnumber even those share them all. `preferred` is
 * NULL or has a set for each rank. It is ignored unless it leaves every rank a CPU of its own.
 */
void binding_divide(hwloc_topology_t machine, const cpu_set_t *allowed, const cpu_set_t *preferred, int size,
                    struct share *shares);
