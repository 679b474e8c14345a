#include "base/numbers.h"
#include "base/text.h"
#include "tools/common/launcher/binding.h"

#include <criterion/criterion.h>
#include <hwloc/glibc-sched.h>

TestSuite(binding, .timeout = 30);

/* Two sockets of four cores, numbered as Linux does: CPU n + 8 is the second thread of CPU n's core. */
#define MACHINE "package:2 core:4 pu:2(indexes=0,8,1,9,2,10,3,11,4,12,5,13,6,14,7,15)"
#define SOCKET_0 "0-3,8-11"
#define SOCKET_1 "4-7,12-15"

/* The kinds of core that the next machine has. */
static struct kind {
    const char *cpus;
    char *megahertz;
} kinds[3];

/* Each rank's CPUs ("any" if it is not bound) and, after the x, its number of threads. */
static void expect_shares_of(const char *description, const char *allowed, const char *const *preferred,
                             int size, const char *expected)
{
    hwloc_topology_t machine;
    cr_assert(hwloc_topology_init(&machine) == 0 && hwloc_topology_set_synthetic(machine, description) == 0 &&
              hwloc_topology_load(machine) == 0);
    hwloc_bitmap_t bitmap = hwloc_bitmap_alloc();
    for (size_t index = 0; index < LENGTH_OF(kinds) && kinds[index].cpus; index++) {
        struct hwloc_info_s info = {"FrequencyMaxMHz", kinds[index].megahertz};
        hwloc_bitmap_list_sscanf(bitmap, kinds[index].cpus);
        cr_assert_eq(hwloc_cpukinds_register(machine, bitmap, -1, 1, &info, 0), 0);
    }
    cpu_set_t sets[1 + SHMCCL_MAX_RANKS];
    for (int index = 0; index <= (preferred ? size : 0); index++) {
        hwloc_bitmap_list_sscanf(bitmap, index == 0 ? allowed : preferred[index - 1]);
        hwloc_cpuset_to_glibc_sched_affinity(machine, bitmap, &sets[index], sizeof *sets);
    }
    struct share shares[SHMCCL_MAX_RANKS];
    binding_divide(machine, &sets[0], preferred ? &sets[1] : NULL, size, shares);

    char buffer[256];
    struct text shown = text_over(buffer, sizeof buffer);
    for (int rank = 0; rank < size; rank++) {
        char cpus[64];
        hwloc_cpuset_from_glibc_sched_affinity(machine, bitmap, &shares[rank].cpus, sizeof(cpu_set_t));
        hwloc_bitmap_list_snprintf(cpus, sizeof cpus, bitmap);
        text_add(&shown, "%s%s x%d", rank ? " | " : "", shares[rank].is_bound ? cpus : "any",
                 shares[rank].threads);
    }
    cr_expect_str_eq(buffer, expected);
    hwloc_bitmap_free(bitmap);
    hwloc_topology_destroy(machine);
}

static void expect_shares(const char *allowed, const char *const *preferred, int size, const char *expected)
{
    expect_shares_of(MACHINE, allowed, preferred, size, expected);
}

Test(binding, each_cpu_counts_as_a_core_where_the_cores_are_unknown)
{
    expect_shares_of("pu:8", "0-7", NULL, 2, "0-3 x4 | 4-7 x4");
}

Test(binding, ranks_get_whole_neighbouring_cores)
{
    expect_shares("0-15", NULL, 1, "any x8");
    expect_shares("0-15", NULL, 2, SOCKET_0 " x4 | " SOCKET_1 " x4");
    expect_shares("0-15", NULL, 3, "0-1,8-9 x2 | 2-4,10-12 x3 | 5-7,13-15 x3");
}

Test(binding, ranks_stay_within_the_allowed_cpus)
{
    expect_shares("2-3,6,14", NULL, 2, "2 x1 | 3,6,14 x2");
}

Test(binding, ranks_that_outnumber_the_cores_get_threads_and_then_share_all)
{
    expect_shares("0-1,8-9", NULL, 4, "0 x1 | 8 x1 | 1 x1 | 9 x1");
    expect_shares("0,8", NULL, 3, "any x1 | any x1 | any x1");
}

Test(binding, ranks_get_the_cores_near_their_gpus_first_and_no_fewer_for_that)
{
    expect_shares("0-15", (const char *[]){SOCKET_1, SOCKET_0}, 2, SOCKET_1 " x4 | " SOCKET_0 " x4");
    expect_shares("0-15", (const char *[]){SOCKET_1, SOCKET_0, SOCKET_1}, 3,
                  "3-5,11-13 x3 | 0-2,8-10 x3 | 6-7,14-15 x2");
    expect_shares("0-3", (const char *[]){SOCKET_1, SOCKET_0}, 2, "2-3 x2 | 0-1 x2");
    expect_shares("0-4", (const char *[]){SOCKET_1, SOCKET_1}, 2, "0-2 x3 | 3-4 x2");
}

#define FOUR_NODES "package:2 numa:2 core:8 pu:1"

Test(binding, nodes_without_a_gpu_are_used_too_by_the_ranks_of_their_socket)
{
    expect_shares_of(FOUR_NODES, "0-31", (const char *[]){"0-7", "0-7"}, 2,
                     "0-3,8-11,16-23 x16 | 4-7,12-15,24-31 x16");
    expect_shares_of(FOUR_NODES, "0-31", (const char *[]){"24-31", "0-7"}, 2, "16-31 x16 | 0-15 x16");
    expect_shares_of(FOUR_NODES, "0-31", (const char *[]){"8-15"}, 1, "any x32");
}

#define HYBRID "core:24 pu:1"

Test(binding, each_rank_gets_an_even_share_of_each_kind_of_core)
{
    kinds[0] = (struct kind){"0-7", "5500"};
    kinds[1] = (struct kind){"8-23", "4300"};
    expect_shares_of(HYBRID, "0-23", NULL, 1, "any x24");
    expect_shares_of(HYBRID, "0-23", NULL, 2, "0-3,8-15 x12 | 4-7,16-23 x12");
    expect_shares_of(HYBRID, "0-23", NULL, 3, "0-1,8-13 x8 | 2-4,14-18 x8 | 5-7,19-23 x8");
    expect_shares_of(HYBRID, "0,8-11", NULL, 2, "0,8-9 x2 | 0,10-11 x2");
}

Test(binding, cores_that_boost_a_little_higher_are_no_kind_of_their_own)
{
    kinds[0] = (struct kind){"0-1,3-7", "5500"};
    kinds[1] = (struct kind){"8-23", "4300"};
    kinds[2] = (struct kind){"2", "5800"};
    expect_shares_of(HYBRID, "0-23", NULL, 2, "0-3,8-15 x12 | 4-7,16-23 x12");
}
