#include <shmccl/topo.h>

#include "topo/machine.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#define TWO_SOCKETS SOURCE_FOLDER "/tests/sim/boxes/two-sockets.xml"

TestSuite(topo, .timeout = 60);

static struct machine machine;

Test(topo, a_file_tells_where_each_gpu_sits)
{
    shmccl_topo *topo;
    cr_assert_eq(shmccl_topo_load(TWO_SOCKETS, &topo), SHMCCL_OK, "%s", shmccl_last_error());
    cr_assert_eq(shmccl_topo_gpu_count(topo), 6, "a card's audio and another maker's VGA chip are no GPUs");
    cr_assert_str_eq(shmccl_topo_gpu_name(topo, 0), "AD102 [GeForce RTX 4090]");
    cr_assert_str_eq(shmccl_topo_gpu_bus_id(topo, 3), "0000:41:00.0");
    cr_assert(shmccl_topo_gpu_numa_node(topo, 3) == 0 && shmccl_topo_gpu_numa_node(topo, 4) == 1);
    cr_assert_str_eq(shmccl_topo_gpu_cpus(topo, 4), "1,3");
    cr_assert_str_eq(shmccl_topo_gpu_switch(topo, 0), "0000:01:00.0");
    cr_assert_str_eq(shmccl_topo_gpu_switch(topo, 2), "0000:01:00.0");
    cr_assert_null(shmccl_topo_gpu_switch(topo, 3));

    int generation = -1;
    int width = -1;
    cr_assert_eq(shmccl_topo_gpu_link(topo, 0, SHMCCL_LINK_POSSIBLE, &generation, &width), SHMCCL_OK);
    cr_assert(generation == 0 && width == 0);
    shmccl_path path;
    cr_assert_eq(shmccl_topo_path(topo, 1, 2, &path), SHMCCL_OK);
    cr_assert_str_eq(shmccl_path_name(path), "PXB");
    int ring[6];
    cr_assert_eq(shmccl_topo_ring(topo, ring), SHMCCL_OK);
    cr_assert_arr_eq(ring, ((int[]){0, 1, 2, 3, 4, 5}), sizeof ring);
    shmccl_topo_destroy(topo);
}

Test(topo, bad_arguments_are_named)
{
    shmccl_topo *topo;
    cr_assert_eq(shmccl_topo_load(TWO_SOCKETS, NULL), SHMCCL_ERR_ARGUMENT);
    cr_assert_eq(shmccl_topo_load(TWO_SOCKETS, &topo), SHMCCL_OK);
    shmccl_path path;
    cr_assert_eq(shmccl_topo_path(topo, 0, 6, &path), SHMCCL_ERR_ARGUMENT);
    cr_assert_str_eq(shmccl_last_error(), "to is 6, but the topology has 6 GPUs");
    int number;
    cr_assert_eq(shmccl_topo_gpu_link(topo, 0, (shmccl_link)3, &number, &number), SHMCCL_ERR_ARGUMENT);
    cr_assert_eq(shmccl_topo_gpu_link(topo, 0, SHMCCL_LINK_CARD, &number, NULL), SHMCCL_ERR_ARGUMENT);
    cr_assert_str_eq(shmccl_last_error(), "width is NULL");
    cr_assert_eq(shmccl_topo_ring(NULL, &number), SHMCCL_ERR_ARGUMENT);
    cr_assert(!shmccl_topo_gpu_name(topo, -1) && !shmccl_topo_gpu_cpus(NULL, 0) && !shmccl_path_name(6));
    cr_assert_eq(shmccl_topo_gpu_numa_node(topo, 6), -1);
    shmccl_topo_destroy(topo);
    shmccl_topo_destroy(NULL);
}

Test(topo, gpus_follow_the_order_of_the_cards_and_may_repeat)
{
    const struct card cards[] = {{"0000:82:00.0", "last"},
                                 {"00000000:05:00.0", "first"},
                                 {"0000:82:00.0", "last"},
                                 {"0000:81:00.0", ""}};
    cr_assert_eq(machine_read(TWO_SOCKETS, cards, 4, &machine), SHMCCL_OK);
    cr_assert_eq(machine.gpu_count, 4);
    cr_assert_str_eq(machine_gpu(&machine, 1)->name, "first");
    cr_assert_eq(machine_distance(&machine, 0, 1), DISTANCE_SOCKETS);
    cr_assert_eq(machine_distance(&machine, 0, 2), SHMCCL_PATH_SELF);
    cr_assert_eq(machine_distance(&machine, 0, 3), SHMCCL_PATH_PHB);
}

static int distance_out_of_sight(const char *synthetic_machine)
{
    const struct card cards[] = {{"0000:01:00.0", "one"}, {"0000:02:00.0", "other"}, {"0000:01:00.0", "one"}};
    setenv("HWLOC_SYNTHETIC", synthetic_machine, 1);
    cr_assert_eq(machine_read(NULL, cards, 3, &machine), SHMCCL_OK, "%s", shmccl_last_error());
    cr_assert_null(machine_above(&machine, 0, PART_HOST_BRIDGE));
    cr_assert_eq(machine_distance(&machine, 0, 2), SHMCCL_PATH_SELF);
    return machine_distance(&machine, 0, 1);
}

Test(topo, without_a_view_of_pci_paths_are_the_longest_possible)
{
    cr_assert_eq(distance_out_of_sight("package:1 numa:1 core:4 pu:1"), SHMCCL_PATH_NODE);
    cr_assert_eq(machine_numa_node(&machine, 0), 0);
    cr_assert_eq(distance_out_of_sight("package:1 numa:2 core:4 pu:1"), SHMCCL_PATH_SYS);
    cr_assert_eq(machine_numa_node(&machine, 0), -1);
    cr_assert_eq(distance_out_of_sight("package:2 numa:1 core:4 pu:1"), DISTANCE_SOCKETS);
    cr_assert_str_eq(machine_gpu(&machine, 0)->cpus, "0-7");
}

Test(topo, this_machine_can_be_read)
{
    cr_assert_eq(machine_read(NULL, NULL, 0, &machine), SHMCCL_OK, "%s", shmccl_last_error());
    cr_assert(machine.core_count > 0 && machine_count(&machine, PART_NUMA_NODE) > 0 && !machine.is_recording);
}

Test(topo, a_machine_that_is_too_large_is_refused)
{
    setenv("HWLOC_SYNTHETIC", "package:300 numa:1 pu:1", 1);
    cr_assert_eq(machine_read(NULL, NULL, 0, &machine), SHMCCL_ERR_UNSUPPORTED);
}
