#include "tools/common/launcher/binding.h"

#include "base/numbers.h"

#include <hwloc/glibc-sched.h>
#include <stdlib.h>
#include <string.h>

/* Cores of one design differ by a few percent in their highest frequency, and hwloc makes a kind of each. */
#define ALIKE_RATIO 0.92

/* Where a rank looks for cores, in this order. */
enum reach {
    REACH_PREFERRED,
    REACH_SOCKET,
    REACH_ALL,
    REACH_COUNT
};

struct division {
    hwloc_topology_t machine;
    int size;
    cpu_set_t within[REACH_COUNT][SHMCCL_MAX_RANKS];
    cpu_set_t own[SHMCCL_MAX_RANKS];
    cpu_set_t common; /* of the kinds that have too few CPUs to divide */
    bool rounds_up;   /* alternates between kinds, so that their spare cores go to different ranks */
};

/*
 * Counts the objects of a type that have a CPU in `pool`, in the order of the machine's tree. The CPUs that
 * the first `wanted` of them have in the pool are added to `picked`.
 */
static int pick(hwloc_topology_t machine, hwloc_obj_type_t type, const cpu_set_t *pool, int wanted,
                cpu_set_t *picked)
{
    int count = 0;
    for (hwloc_obj_t object = NULL; (object = hwloc_get_next_obj_by_type(machine, type, object));) {
        cpu_set_t cpus;
        hwloc_cpuset_to_glibc_sched_affinity(machine, object->cpuset, &cpus, sizeof cpus);
        CPU_AND(&cpus, &cpus, pool);
        if (CPU_COUNT(&cpus) > 0 && count++ < wanted)
            CPU_OR(picked, picked, &cpus);
    }
    return count;
}

static int count_in(hwloc_topology_t machine, hwloc_obj_type_t type, const cpu_set_t *pool)
{
    cpu_set_t none;
    CPU_ZERO(&none);
    return pick(machine, type, pool, 0, &none);
}

static bool intersect(const cpu_set_t *one, const cpu_set_t *other)
{
    cpu_set_t both;
    CPU_AND(&both, one, other);
    return CPU_COUNT(&both) > 0;
}

static void add_sockets_of(hwloc_topology_t machine, const cpu_set_t *cpus, cpu_set_t *sockets)
{
    for (hwloc_obj_t socket = NULL;
         (socket = hwloc_get_next_obj_by_type(machine, HWLOC_OBJ_PACKAGE, socket));) {
        cpu_set_t all;
        hwloc_cpuset_to_glibc_sched_affinity(machine, socket->cpuset, &all, sizeof all);
        if (intersect(&all, cpus))
            CPU_OR(sockets, sockets, &all);
    }
}

/* The units of one kind, while they are handed out. A unit is a core, or else a hardware thread. */
struct deal {
    hwloc_obj_type_t unit;
    cpu_set_t left;
    int quota;  /* what each rank gets at least */
    int spares; /* how many ranks may still get one more */
    int held[SHMCCL_MAX_RANKS];
};

/* A rank leaves their part of what is near it to the later ranks that are near it too. */
static void take(struct division *division, struct deal *deal, enum reach reach, int rank)
{
    const cpu_set_t *within = division->within[reach];
    cpu_set_t pool;
    CPU_AND(&pool, &deal->left, &within[rank]);
    int sharers = 1;
    for (int later = rank + 1; later < division->size && reach != REACH_ALL; later++)
        sharers += deal->held[later] < deal->quota && intersect(&pool, &within[later]);
    int offered =
        (count_in(division->machine, deal->unit, &pool) + (division->rounds_up ? sharers - 1 : 0)) / sharers;
    int lacking = deal->quota + (deal->spares > 0) - deal->held[rank];
    int count = offered < lacking ? offered : lacking;
    if (count <= 0)
        return;

    cpu_set_t taken;
    CPU_ZERO(&taken);
    pick(division->machine, deal->unit, &pool, count, &taken);
    CPU_OR(&division->own[rank], &division->own[rank], &taken);
    CPU_XOR(&deal->left, &deal->left, &taken);
    deal->held[rank] += count;
    deal->spares -= deal->held[rank] > deal->quota;
}

static void divide_kind(struct division *division, const cpu_set_t *cpus)
{
    bool has_enough_cores = count_in(division->machine, HWLOC_OBJ_CORE, cpus) >= division->size;
    struct deal deal = {.unit = has_enough_cores ? HWLOC_OBJ_CORE : HWLOC_OBJ_PU, .left = *cpus};
    int units = count_in(division->machine, deal.unit, cpus);
    deal.quota = units / division->size;
    deal.spares = units % division->size;
    for (enum reach reach = 0; reach < REACH_COUNT && deal.quota > 0; reach++)
        for (int rank = 0; rank < division->size; rank++)
            take(division, &deal, reach, rank);
    CPU_OR(&division->common, &division->common, &deal.left);
    division->rounds_up ^= deal.quota > 0;
}

/* What hwloc says of a kind, such as its CoreType and FrequencyMaxMHz. */
struct traits {
    unsigned count;
    struct hwloc_info_s *infos;
};

static bool are_alike(struct traits one, struct traits other)
{
    if (one.count == 0 || one.count != other.count)
        return false;
    unsigned alike = 0;
    for (const struct hwloc_info_s *ours = one.infos; ours < one.infos + one.count; ours++) {
        for (const struct hwloc_info_s *theirs = other.infos; theirs < other.infos + other.count; theirs++) {
            double a = (double)strtol(ours->value, NULL, 10);
            double b = (double)strtol(theirs->value, NULL, 10);
            alike += strcmp(ours->name, theirs->name) == 0 && (strcmp(ours->value, theirs->value) == 0 ||
                                                               (a > ALIKE_RATIO * b && b > ALIKE_RATIO * a));
        }
    }
    return alike == one.count;
}

/* hwloc sorts the kinds by speed. CPUs that are in none make up one more. */
static void divide_kinds(struct division *division, cpu_set_t left)
{
    hwloc_bitmap_t members = hwloc_bitmap_alloc();
    cpu_set_t alike;
    CPU_ZERO(&alike);
    struct traits last = {0};
    for (int kind = hwloc_cpukinds_get_nr(division->machine, 0) - 1; members && kind >= 0; kind--) {
        struct traits traits = {0};
        hwloc_cpukinds_get_info(division->machine, kind, members, NULL, &traits.count, &traits.infos, 0);
        if (!are_alike(traits, last)) {
            divide_kind(division, &alike);
            CPU_ZERO(&alike);
        }
        cpu_set_t cpus;
        hwloc_cpuset_to_glibc_sched_affinity(division->machine, members, &cpus, sizeof cpus);
        CPU_AND(&cpus, &cpus, &left);
        CPU_XOR(&left, &left, &cpus);
        CPU_OR(&alike, &alike, &cpus);
        last = traits;
    }
    hwloc_bitmap_free(members);
    divide_kind(division, &alike);
    divide_kind(division, &left);
}

void binding_divide(hwloc_topology_t machine, const cpu_set_t *allowed, const cpu_set_t *preferred, int size,
                    struct share *shares)
{
    struct division division = {.machine = machine, .size = size};
    for (int rank = 0; rank < size; rank++) {
        division.within[REACH_PREFERRED][rank] = preferred ? preferred[rank] : *allowed;
        add_sockets_of(machine, &division.within[REACH_PREFERRED][rank],
                       &division.within[REACH_SOCKET][rank]);
        division.within[REACH_ALL][rank] = *allowed;
    }
    divide_kinds(&division, *allowed);
    for (int rank = 0; rank < size; rank++) {
        const cpu_set_t *own = &division.own[rank];
        /* A sandbox may not tell which CPUs share a core. */
        int cores = count_in(machine, HWLOC_OBJ_CORE, own);
        shares[rank].threads = (int)larger(cores > 0 ? cores : CPU_COUNT(own), 1);
        CPU_OR(&shares[rank].cpus, own, &division.common);
        shares[rank].is_bound = !CPU_EQUAL(&shares[rank].cpus, allowed);
    }
}
