#include "base/numbers.h"
#include "support/shell.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ONE_SOCKET "HWLOC_SYNTHETIC='package:1 numa:1 core:2 pu:1'"
#define ON_BOX(box) ONE_SOCKET " gpusim --box " box " -- "
#define ON_TWO_SOCKETS "gpusim --box 6x4090-two-sockets -- "
#define WITHOUT_PLAN_ROWS " | sed '/^Plans/,/^$/ { /^Plans/ !d }; /^Link/,/^$/ { /^Link/ !d }'"
#define RING_ONLY " | sed -n '/^Ring/ { n; p; n; p }'"

TestSuite(topo_on_boxes, .timeout = 120);

Test(topo_on_boxes, gpus_that_the_pci_bus_does_not_show_are_still_drawn)
{
    shell_expect(ON_BOX("2x4090") "shmccl topo" WITHOUT_PLAN_ROWS, 0,
                 "Machine: 2 cores, 2 GPUs\n"
                 "`- Socket 0\n"
                 "   `- NUMA node 0: 1.0 GiB, CPUs 0-1\n"
                 "      |- GPU 0: NVIDIA GeForce RTX 4090 (simulated), 0000:01:00.0\n"
                 "      `- GPU 1: NVIDIA GeForce RTX 4090 (simulated), 0000:02:00.0\n"
                 "\n"
                 "Paths\n"
                 "  GPU    0    1\n"
                 "    0    X NODE\n"
                 "    1 NODE    X\n"
                 "\n"
                 "  NODE  between host bridges of one NUMA node\n"
                 "\n"
                 "Ring\n"
                 "  0 -NODE- 1 -NODE- 0\n"
                 "  No hop has P2P, so data goes through host memory.\n"
                 "\n"
                 "Link to the host, as stated in SHMCCL_LINK and not measured\n"
                 "Plans for an all-reduce of float32 on 2 GPUs\n"
                 "Notes\n"
                 "  - The PCI bus does not show any GPU, as happens in containers and on WSL2.\n"
                 "    Unknown paths are given as the longest that this machine can have.\n");
}

Test(topo_on_boxes, gpus_are_numbered_as_cuda_has_them)
{
    json_t *topo = shell_json("CUDA_VISIBLE_DEVICES=3,0,1,2 " ON_TWO_SOCKETS "shmccl topo --json");
    expect_member(topo, "p2p_tried", "true");
    expect_member(topo, "ring", "[0,1,3,2]");
    const json_t *gpu = json_array_get(json_object_get(topo, "gpus"), 0);
    expect_member(gpu, "bus_id", "\"0000:82:00.0\"");
    expect_member(gpu, "device", "0");
    json_decref(topo);
}

Test(topo_on_boxes, the_ring_follows_the_p2p_that_is_proven)
{
    shell_expect(ON_BOX("4x3090-p2p --set corrupt_writes=1:2") "shmccl topo" RING_ONLY, 0,
                 "  0 =NODE= 1 =NODE= 3 =NODE= 2 =NODE= 0\n  P2P (=) is proven on 4 of 4 hops.\n");
    shell_expect(ON_BOX("2x4090-broken-p2p") "shmccl topo" RING_ONLY, 0,
                 "  0 -NODE- 1 -NODE- 0\n  No hop has P2P, so data goes through host memory.\n");
}

#define NO_P2P "  No hop has P2P, so data goes through host memory.\n"
#define TWO_WITHOUT_P2P "  0 -NODE- 1 -NODE- 0\n" NO_P2P

Test(topo_on_boxes, every_box_gets_its_ring, .timeout = 600)
{
    static const struct {
        const char *box, *ring;
    } cases[] = {
        {"1x4090", ""},
        {"1xh100", ""},
        {"2x4090", TWO_WITHOUT_P2P},
        {"2x4090-bad-copies", TWO_WITHOUT_P2P},
        {"2x4090-bad-mapped", TWO_WITHOUT_P2P},
        {"2x4090-bad-waits", TWO_WITHOUT_P2P},
        {"2x4090-incoherent", TWO_WITHOUT_P2P},
        {"2x4090-no-register", TWO_WITHOUT_P2P},
        {"2x4090-broken-p2p", TWO_WITHOUT_P2P},
        {"2x4090-dead-p2p", TWO_WITHOUT_P2P},
        {"2x4090-desktop", TWO_WITHOUT_P2P},
        {"2x4090-hanging-p2p", TWO_WITHOUT_P2P},
        {"2x4090-one-way-p2p", TWO_WITHOUT_P2P},
        {"2x4090-wsl", TWO_WITHOUT_P2P},
        {"4x3090-nvlink", "  0 =NODE= 1 -NODE- 2 =NODE= 3 -NODE- 0\n  P2P (=) is proven on 2 of 4 hops.\n"},
        {"4x3090-one-bad-link",
         "  0 =NODE= 1 =NODE= 3 =NODE= 2 =NODE= 0\n  P2P (=) is proven on 4 of 4 hops.\n"},
        {"4x3090-p2p", "  0 =NODE= 1 =NODE= 2 =NODE= 3 =NODE= 0\n  P2P (=) is proven on 4 of 4 hops.\n"},
        {"4x4090", "  0 -NODE- 1 -NODE- 2 -NODE- 3 -NODE- 0\n" NO_P2P},
        {"4x4090-slow-reads", "  0 -NODE- 1 -NODE- 2 -NODE- 3 -NODE- 0\n" NO_P2P},
        {"4x4090-x4", "  0 -NODE- 1 -NODE- 2 -NODE- 3 -NODE- 0\n" NO_P2P},
        {"6x4090-two-sockets", "  0 -SYS- 1 -PHB- 3 -SYS- 5 -NODE- 4 -PXB- 2 -PIX- 0\n" NO_P2P},
        {"8x4090", "  0 -NODE- 1 -NODE- 2 -NODE- 3 -NODE- 4 -NODE- 5 -NODE- 6 -NODE- 7 -NODE- 0\n" NO_P2P},
    };
    cr_expect_eq(strtoul(shell_run("ls tests/sim/boxes/*.box | wc -l")->out, NULL, 10), LENGTH_OF(cases),
                 "a box is missing here");
    for (size_t index = 0; index < LENGTH_OF(cases); index++) {
        char command[512];
        bool has_topology = strstr(cases[index].box, "sockets") != NULL;
        snprintf(command, sizeof command,
                 "out=$(%s gpusim --box %s -- shmccl topo) && echo \"$out\"" RING_ONLY,
                 has_topology ? "" : ONE_SOCKET, cases[index].box);
        shell_expect(command, 0, cases[index].ring);
    }
}

Test(topo_on_boxes, the_plans_are_those_of_a_job_with_the_box_s_figures)
{
    json_t *tried = shell_json(ON_BOX("4x4090-slow-reads") "shmccl topo --json");
    expect_member(json_object_get(tried, "figures"), "source", "\"stated\"");
    expect_member(json_object_get(tried, "figures"), "read", "2.0");
    /* This starts no trial, whose small frames must not change the plans. */
    json_t *assumed =
        shell_json("SHMCCL_P2P=off " ON_BOX("4x4090-slow-reads") "shmccl topo --json --assume-p2p");
    cr_expect(json_equal(json_object_get(tried, "plans"), json_object_get(assumed, "plans")));
    json_decref(tried);
    json_decref(assumed);
    shell_expect("SHMCCL_LINK=auto SHMCCL_PIECE=4K " ON_BOX(
                     "2x4090") "shmccl topo | grep -e ^Link -e 'time the simulator'",
                 0,
                 "Link to the host, as measured with all GPUs busy\n  - The figures and predictions time the "
                 "simulator, and say nothing of any GPU.\n");
}

Test(topo_on_boxes, a_trial_that_fails_is_noted)
{
    shell_expect(
        ON_BOX("2x4090 --set fail_call=1 --set fail_call_name=cudaMalloc") "shmccl topo | grep -c -e 'A "
                                                                           "trial job on these GPUs "
                                                                           "failed' -e 'assume that there is "
                                                                           "no P2P'",
        0, "2\n");
}

Test(topo_on_boxes, shmccl_run_starts_a_rank_for_each_gpu)
{
    shell_expect(ON_BOX("4x4090") "shmccl run printenv RANK | sort", 0, "0\n1\n2\n3\n");
}

/* That box has CPU 0 on the socket of its GPU 0, and CPU 1 on the socket of its GPU 1. */
Test(topo_on_boxes, shmccl_run_binds_each_rank_near_its_gpu)
{
    if (strcmp(shell_run("taskset -c 0,1 nproc")->out, "2\n") != 0)
        cr_skip_test("needs CPUs 0 and 1");
    shell_expect("CUDA_VISIBLE_DEVICES=1,0 taskset -c 0,1 " ON_TWO_SOCKETS
                 "shmccl run --tag awk '/^Cpus_allowed_list/ { print $2 }' /proc/self/status | sort",
                 0, "[0] 1\n[1] 0\n");
}
