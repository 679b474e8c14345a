#include "plan/planner.h"
#include "support/shell.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

#define TWO_SOCKETS "tests/sim/boxes/two-sockets.xml"
#define TOPO_OF_FILE "shmccl topo --xml " TWO_SOCKETS
#define TOPO_OF_INPUT " | shmccl topo --xml /dev/stdin"
/* The plans have a test of their own. */
#define WITHOUT_PLANS " | sed '/^Plans/,/^$/ { /^Plans/ !d }'"

TestSuite(topo_command, .timeout = 120);

Test(topo_command, a_machine_is_drawn_with_its_paths_and_ring)
{
    shell_expect(TOPO_OF_FILE WITHOUT_PLANS, 0,
                 "Machine: 4 cores, 6 GPUs, Two sockets (simulated)\n"
                 "|- Socket 0\n"
                 "|  `- NUMA node 0: 64.0 GiB, CPUs 0,2\n"
                 "|     |- Host bridge 0000:00\n"
                 "|     |  `- Switch 0000:01:00.0: 3 GPUs on one uplink, 31.5 GB/s\n"
                 "|     |     |- Switch 0000:03:00.0: 2 GPUs on one uplink, 31.5 GB/s\n"
                 "|     |     |  |- GPU 0: AD102 [GeForce RTX 4090], 0000:05:00.0, 31.5 GB/s\n"
                 "|     |     |  `- GPU 1: AD102 [GeForce RTX 4090], 0000:06:00.0, 31.5 GB/s\n"
                 "|     |     `- GPU 2: AD102 [GeForce RTX 4090], 0000:08:00.0, 31.5 GB/s\n"
                 "|     `- Host bridge 0000:40\n"
                 "|        `- GPU 3: AD102 [GeForce RTX 4090], 0000:41:00.0, 31.5 GB/s\n"
                 "`- Socket 1\n"
                 "   `- NUMA node 1: 64.0 GiB, CPUs 1,3\n"
                 "      `- Host bridge 0000:80\n"
                 "         |- GPU 4: AD102 [GeForce RTX 4090], 0000:81:00.0, 31.5 GB/s\n"
                 "         `- GPU 5: AD102 [GeForce RTX 4090], 0000:82:00.0, 7.9 GB/s\n"
                 "\n"
                 "Paths\n"
                 "  GPU    0    1    2    3    4    5\n"
                 "    0    X  PIX  PXB NODE  SYS  SYS\n"
                 "    1  PIX    X  PXB NODE  SYS  SYS\n"
                 "    2  PXB  PXB    X NODE  SYS  SYS\n"
                 "    3 NODE NODE NODE    X  SYS  SYS\n"
                 "    4  SYS  SYS  SYS  SYS    X  PHB\n"
                 "    5  SYS  SYS  SYS  SYS  PHB    X\n"
                 "\n"
                 "  PIX   through one PCIe switch\n"
                 "  PXB   through several PCIe switches\n"
                 "  PHB   through a host bridge, which is in the CPU\n"
                 "  NODE  between host bridges of one NUMA node\n"
                 "  SYS   between NUMA nodes\n"
                 "\n"
                 "Ring\n"
                 "  0 -PIX- 1 -PXB- 2 -NODE- 3 -SYS- 4 -PHB- 5 -SYS- 0\n"
                 "  No hop has P2P, so data goes through host memory.\n"
                 "\n"
                 "Link to the host, as is typical and not measured\n"
                 "  copy    22.0 GB/s  a copy engine, one way\n"
                 "  duplex  14.0 GB/s  each way, with copies both ways\n"
                 "  read    18.0 GB/s  a kernel's loads\n"
                 "  write   20.0 GB/s  a kernel's stores\n"
                 "  cpu      8.0 GB/s  a CPU thread's sums; 0 if no core is free\n"
                 "  trip     1.2 us    one load that a kernel waits for\n"
                 "  call     3.0 us    one call of the CUDA runtime\n"
                 "\n"
                 "Plans for an all-reduce of float32 on 6 GPUs\n"
                 "Notes\n"
                 "  - Link speeds are as they were recorded, and idle cards lower theirs.\n"
                 "  - Ring and plans assume that there is no P2P; --assume-p2p shows the other\n"
                 "    case.\n");
    shell_expect("LANG=C.UTF-8 " TOPO_OF_FILE " | sed -n 2p", 0, "\u251c\u2500 Socket 0\n");
}

Test(topo_command, json_has_the_same_facts)
{
    json_t *topo = shell_json(TOPO_OF_FILE " --json --assume-p2p");
    expect_member(topo, "ring", "[0,1,2,3,4,5]");
    expect_member(topo, "p2p_tried", "false");
    cr_expect_str_eq(json_string_value(json_array_get(json_array_get(json_object_get(topo, "paths"), 4), 5)),
                     "PHB");
    expect_member(json_array_get(json_object_get(topo, "switches"), 1), "gpus", "[0,1]");
    const json_t *gpu = json_array_get(json_object_get(topo, "gpus"), 5);
    expect_member(gpu, "bus_id", "\"0000:82:00.0\"");
    expect_member(gpu, "device", "null");
    expect_member(gpu, "numa_node", "1");
    expect_member(gpu, "cpus", "\"1,3\"");
    expect_member(gpu, "p2p", "[0,1,2,3,4]");
    expect_member(json_object_get(gpu, "link"), "possible", "{\"generation\":null,\"width\":null}");
    json_decref(topo);
}

static void expect_plan(const json_t *range, uint64_t bytes)
{
    struct settings settings;
    cr_assert_eq(settings_resolve(NULL, &settings), SHMCCL_OK);
    struct signature signature = {.kind = {.collective = COLLECTIVE_ALL_REDUCE, .dtype = SHMCCL_BFLOAT16},
                                  .count = bytes / 2};
    struct plan plan = plan_choose(&signature, 6, &(struct fabric){.has_stream_waits = true}, &settings);
    struct phrase reason = plan_describe(&plan);
    cr_expect_str_eq(json_string_value(json_object_get(range, "reason")), reason.text);
    cr_expect_str_eq(json_string_value(json_object_get(range, "algorithm")), algorithm_names[plan.algorithm]);
    cr_expect_str_eq(json_string_value(json_object_get(range, "route")), route_names[plan.route]);
    if ((json_int_t)bytes == json_integer_value(json_object_get(range, "predicted_for_bytes")))
        cr_expect_float_eq(json_real_value(json_object_get(range, "predicted_us")),
                           (double)plan.nanoseconds / 1e3, 1e-2);
}

Test(topo_command, each_range_of_sizes_has_the_plan_that_the_library_chooses)
{
    clearenv();
    json_t *topo = shell_json(TOPO_OF_FILE " --json -d bfloat16");
    const json_t *ranges = json_object_get(topo, "plans");
    cr_assert_gt(json_array_size(ranges), 2);
    uint64_t first = 2;
    for (size_t index = 0; index < json_array_size(ranges); index++) {
        const json_t *range = json_array_get(ranges, index);
        const json_t *limit = json_object_get(range, "up_to_bytes");
        cr_assert_eq(json_is_null(limit), index + 1 == json_array_size(ranges));
        uint64_t last = json_is_null(limit) ? 4096 * MIB : (uint64_t)json_integer_value(limit);
        expect_plan(range, first);
        expect_plan(range, last);
        uint64_t sample = json_integer_value(json_object_get(range, "predicted_for_bytes"));
        cr_expect(sample >= first && (sample <= last || json_is_null(limit)));
        expect_plan(range, sample);
        first = last + 2;
    }
    json_decref(topo);
    shell_expect("SHMCCL_ALGO=ring SHMCCL_ROUTE=mapped " TOPO_OF_FILE " | grep -o '.* over .*, because'", 0,
                 "  any size           ring over mapped, because\n");
}

Test(topo_command, figures_are_said_to_be_stated_or_typical)
{
    shell_expect("SHMCCL_LINK=read:2 " TOPO_OF_FILE " | grep -e ^Link -e '^  read'", 0,
                 "Link to the host, as stated in SHMCCL_LINK and not measured\n  read     2.0 GB/s  a "
                 "kernel's loads\n");
    shell_expect("SHMCCL_LINK=off " TOPO_OF_FILE " --json | grep source | xargs", 0, "source: typical,\n");
    shell_expect("SHMCCL_ALGO=direct SHMCCL_ROUTE=mapped " TOPO_OF_FILE
                 " | grep -c 'predicted.* us for 25.0 MiB'",
                 0, "1\n");
}

Test(topo_command, a_machine_without_gpus_gets_the_plans_of_the_host)
{
    shell_expect(
        "CUDA_VISIBLE_DEVICES= HWLOC_SYNTHETIC='package:1 numa:1 core:2 pu:2' shmccl topo" WITHOUT_PLANS, 0,
        "Machine: 2 cores, 0 GPUs\n"
        "`- Socket 0\n"
        "   `- NUMA node 0: 1.0 GiB, CPUs 0-3\n"
        "\n"
        "Plans for an all-reduce of float32 on 2 ranks, in host memory\n"
        "Notes\n"
        "  - There is no GPU in sight, neither through CUDA nor on the PCI bus.\n");
}

Test(topo_command, cards_that_cuda_does_not_offer_are_shown_as_such)
{
    shell_expect("CUDA_VISIBLE_DEVICES= HWLOC_XMLFILE=" TWO_SOCKETS
                 " shmccl topo | grep -c -e 'GPU [0-5]:' -e 'but CUDA offers none'",
                 0, "7\n");
}

Test(topo_command, a_file_that_went_through_windows_or_an_editor_reads_the_same)
{
    const char *expected = shell_run(TOPO_OF_FILE)->out;
    shell_expect("sed 's/$/\\r/' " TWO_SOCKETS " | iconv -t UTF-16" TOPO_OF_INPUT, 0, expected);
    shell_expect("{ printf '\\357\\273\\277\\n'; cat " TWO_SOCKETS "; }" TOPO_OF_INPUT, 0, expected);
}

Test(topo_command, an_unreadable_file_gets_its_cause)
{
    shell_expect_error("shmccl topo --xml none.xml", 1, "cannot open none.xml: No such file or directory");
    shell_expect_error("shmccl topo --xml tests", 1, "cannot read tests: Is a directory");
    shell_expect_error("shmccl topo --xml /dev/null", 1, "/dev/null is empty");
    shell_expect_error("shmccl topo --xml /dev/zero", 1, "is too large");
    shell_expect_error("shmccl topo --xml CMakeLists.txt", 1, "CMakeLists.txt is no XML file; `lstopo");
    shell_expect_error("echo '<system version=\"1\"/>'" TOPO_OF_INPUT, 1, "is XML, but no topology of hwloc");
    shell_expect_error("head -c 3000 " TWO_SOCKETS TOPO_OF_INPUT, 1, "is cut off");
    shell_expect_error("sed 's/version=\"2.0/version=\"9.0/' " TWO_SOCKETS TOPO_OF_INPUT, 1, "a newer hwloc");
    shell_expect_error("sed 's/\"Package\"/\"Parcel\"/' " TWO_SOCKETS TOPO_OF_INPUT, 1, "is malformed");
    shell_expect_error("sed 's/ complete_cpuset=\"[^\"]*\"//' " TWO_SOCKETS TOPO_OF_INPUT, 1, "/dev/stdin");
    shell_expect_error("shmccl topo --type half", 2, "--type is \"half\", but it takes int8, uint8,");
}
