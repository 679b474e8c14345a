#include "tools/common/launcher/binding.h"

#include <hwloc/glibc-sched.h>

/*
 * Counts the objects of a type that have a CPU in `pool`, in the order of the machine's tree. The CPUs of
 * those from `first` to before `end` are added to `picked`.
 */
static int pick(hwloc_topology_t machine, hwloc_obj_type_t type, const cpu_set_t *pool, int first, int end,
                cpu_set_t *picked)
{
    int count = 0;
    for (hwloc_obj_t object = NULL; (object = hwloc_get_next_obj_by_type(machine, type, object));) {
        cpu_set_t cpus;
        hwloc_cpuset_to_glibc_sched_affinity(machine, object->cpuset, &cpus, sizeof cpus);
        CPU_AND(&cpus, &cpus, pool);
        if (CPU_COUNT(&cpus) == 0)
            continue;
        if (count >= first && count < end)
            CPU_OR(picked, picked, &cpus);
        count++;
    }
    return count;
}

static int count_in(hwloc_topology_t machine, hwloc_obj_type_t type, const cpu_set_t *pool)
{
    cpu_set_t none;
    CPU_ZERO(&none);
    return pick(machine, type, pool, 0, 0, &none);
}

static struct share share_of(hwloc_topology_t machine, const cpu_set_t *pool, int position, int sharers)
{
    hwloc_obj_type_t unit =
        count_in(machine, HWLOC_OBJ_CORE, pool) >= sharers ? HWLOC_OBJ_CORE : HWLOC_OBJ_PU;
    int units = count_in(machine, unit, pool);
    if (units < sharers)
        return (struct share){.cpus = *pool, .threads = 1};
    struct share share = {0};
    pick(machine, unit, pool, units * position / sharers, units * (position + 1) / sharers, &share.cpus);
    /* A sandbox may not tell which CPUs share a core. */
    int cores = count_in(machine, HWLOC_OBJ_CORE, &share.cpus);
    share.threads = cores > 0 ? cores : CPU_COUNT(&share.cpus);
    return share;
}

/*
 * Preferences are honoured if they split the ranks into groups with disjoint CPUs, and a CPU for each rank.
 */
static bool can_honour_preferences(const cpu_set_t *pools, int size)
{
    for (int rank = 0; rank < size; rank++) {
        int sharers = 0;
        for (int other = 0; other < size; other++) {
            cpu_set_t common;
            CPU_AND(&common, &pools[rank], &pools[other]);
            if (CPU_EQUAL(&pools[rank], &pools[other]))
                sharers++;
            else if (CPU_COUNT(&common) > 0)
                return false;
        }
        if (CPU_COUNT(&pools[rank]) < sharers)
            return false;
    }
    return true;
}

void binding_divide(hwloc_topology_t machine, const cpu_set_t *allowed, const cpu_set_t *preferred, int size,
                    struct share *shares)
{
    cpu_set_t pools[SHMCCL_MAX_RANKS];
    for (int rank = 0; rank < size; rank++)
        CPU_AND(&pools[rank], allowed, preferred ? &preferred[rank] : allowed);
    if (preferred && !can_honour_preferences(pools, size)) {
        binding_divide(machine, allowed, NULL, size, shares);
        return;
    }
    for (int rank = 0; rank < size; rank++) {
        int position = 0;
        int sharers = 0;
        for (int other = 0; other < size; other++) {
            bool shares_pool = CPU_EQUAL(&pools[rank], &pools[other]);
            sharers += shares_pool;
            position += shares_pool && other < rank;
        }
        shares[rank] = share_of(machine, &pools[rank], position, sharers);
        shares[rank].is_bound = !CPU_EQUAL(&shares[rank].cpus, allowed);
    }
}
