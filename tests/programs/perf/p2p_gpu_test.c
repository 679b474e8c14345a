/* `shmccl p2p` on simulated boxes. */
#include "programs/perf/filters.h"
#include "support/shell.h"

#include <criterion/criterion.h>
#include <stdio.h>

#define P2P(box) "gpusim --box " box " -- shmccl p2p "
#define WARNING \
    "SIMULATED GPU: the times are those of an interpreter on the CPU, and say nothing about any GPU.\n"
#define CELLS "     0      1 \n     0     #      # \n     1     #      # \n"
#define LATENCIES "   GPU" CELLS "\n   CPU" CELLS
#define HOST_LINKS                                                                      \
    "   GPU     copy_up   copy_down   copy_both   kernel_up kernel_down kernel_both \n" \
    "     0     #      #      #      #      #      # \n"                                \
    "     1     #      #      #      #      #      # \n"
#define VERDICTS " | grep -E '^(FAILED|status|The data)' | sed -E 's/[0-9]+ of [0-9]+ words/some/'"

TestSuite(p2p, .timeout = 300);

Test(p2p, has_the_layout_of_nvidia_s_tool)
{
    shell_expect(
        WITH_STATUS(P2P("2x4090") "--p2p_read") WITHOUT_FIGURES, 0,
        "[P2P (Peer-to-Peer) GPU Bandwidth Latency Test]\n"
        "Device: 0, NVIDIA GeForce RTX 4090 (simulated), pciBusID: 1, pciDeviceID: 0, pciDomainID:0\n"
        "Device: 1, NVIDIA GeForce RTX 4090 (simulated), pciBusID: 2, pciDeviceID: 0, pciDomainID:0\n" WARNING
        "Device=0 CANNOT Access Peer Device=1\n"
        "Device=1 CANNOT Access Peer Device=0\n\n"
        "CAN is only the driver's claim, which the transfers below put to the test. A pair that CANNOT\n"
        "goes through host memory in every matrix, so P2P=Enabled and P2P=Disabled look alike for it.\n\n"
        "P2P Connectivity Matrix\n"
        "     D\\D     0     1\n"
        "     0\t     1     0\n"
        "     1\t     0     1\n"
        "Unidirectional P2P=Disabled Bandwidth Matrix (GB/s)\n   D\\D" CELLS
        "Unidirectional P2P=Enabled Bandwidth (P2P Writes) Matrix (GB/s)\n   D\\D" CELLS
        "Unidirectional P2P=Enabled Bandwidth (P2P Reads) Matrix (GB/s)\n   D\\D" CELLS
        "Bidirectional P2P=Disabled Bandwidth Matrix (GB/s)\n   D\\D" CELLS
        "Bidirectional P2P=Enabled Bandwidth Matrix (GB/s)\n   D\\D" CELLS
        "P2P=Disabled Latency Matrix (us)\n" LATENCIES
        "P2P=Enabled Latency (P2P Writes) Matrix (us)\n" LATENCIES
        "P2P=Enabled Latency (P2P Reads) Matrix (us)\n" LATENCIES
        "Host Link Bandwidth, One GPU at a Time (GB/s)\n" HOST_LINKS
        "Host Link Bandwidth, All GPUs Busy (GB/s)\n" HOST_LINKS "\n"
        "Up is from the GPU to the host, and both is the sum of the two directions at once. Without P2P,\n"
        "a collective is as fast as the slowest GPU's link in both directions, with all GPUs busy.\n"
        "Figures vary from run to run, with clocks and with other work on the machine.\n" WARNING
        "The data of every cell was verified, and arrived intact.\n"
        "status 0\n");
}

Test(p2p, sound_boxes_pass)
{
    static const char *const boxes[] = {"1x4090",
                                        "2x4090-desktop",
                                        "2x4090-wsl",
                                        "4x3090-nvlink",
                                        "4x3090-p2p",
                                        "4x4090",
                                        "6x4090-two-sockets",
                                        "8x4090",
                                        "2x4090 --set p2p=all --set queues=1",
                                        "2x4090 --set p2p=0:1 --set start_delay_ms=1"};
    for (size_t index = 0; index < sizeof boxes / sizeof *boxes; index++) {
        char command[512];
        snprintf(command, sizeof command, WITH_STATUS(P2P("%s") "--sm_copy --numElems=7") "%s", boxes[index],
                 VERDICTS);
        shell_expect(command, 0, "The data of every cell was verified, and arrived intact.\nstatus 0\n");
    }
}

Test(p2p, a_corrupt_direction_is_named_whatever_moves_the_data)
{
    static const char both[] =
        "FAILED: P2P from GPU 0 to GPU 1 corrupts data: some arrived wrong.\n"
        "FAILED: P2P from GPU 1 to GPU 0 corrupts data: some arrived wrong.\nstatus 1\n";
    shell_expect(WITH_STATUS(P2P("2x4090-broken-p2p")) VERDICTS, 0, both);
    shell_expect(WITH_STATUS(P2P("2x4090-dead-p2p") "--sm_copy") VERDICTS, 0, both);
    shell_expect(WITH_STATUS(P2P("2x4090-one-way-p2p")) VERDICTS, 0,
                 "FAILED: P2P from GPU 1 to GPU 0 corrupts data: some arrived wrong.\nstatus 1\n");
    shell_expect(WITH_STATUS(P2P("4x3090-one-bad-link") "--sm_copy") VERDICTS, 0,
                 "FAILED: P2P from GPU 1 to GPU 2 corrupts data: some arrived wrong.\nstatus 1\n");
}

Test(p2p, broken_reads_show_only_in_the_matrices_of_reads)
{
    shell_expect(P2P("2x4090 --set p2p=all --set read_ones=all") "--p2p_read | awk '/Matrix/ { title = $0 } "
                                                                 "/WRONG/ { print title }' | uniq",
                 0,
                 "Unidirectional P2P=Enabled Bandwidth (P2P Reads) Matrix (GB/s)\n"
                 "P2P=Enabled Latency (P2P Reads) Matrix (us)\n");
}

Test(p2p, a_hanging_pair_is_named_and_the_rest_is_still_measured)
{
    shell_expect(WITH_STATUS(P2P("4x3090-p2p --set gpus=3 --set hang=0:1") "--timeout 15") WITHOUT_FIGURES
                 " | sed -n '/^Unidirectional P2P=Enabled/,+4p; /^FAILED/p; /^status/p'",
                 0,
                 "Unidirectional P2P=Enabled Bandwidth (P2P Writes) Matrix (GB/s)\n"
                 "   D\\D     0      1      2 \n"
                 "     0     #   HANG     # \n"
                 "     1      -     #      # \n"
                 "     2     #      #      # \n"
                 "FAILED: P2P from GPU 0 to GPU 1 hangs: the transfer did not finish within 15 s.\n"
                 "status 1\n");
}

Test(p2p, json_has_the_faults_and_no_figure_for_a_wrong_cell)
{
    const char *kind;
    int is_simulated, from, to;
    double figure;
    json_t *document = shell_json(P2P("2x4090-one-way-p2p") "--json; test $? = 1");
    cr_assert_eq(json_unpack(document, "{sb s[{}{s[[FF][nF]]}] s[{ss si si}!]}", "simulated", &is_simulated,
                             "matrices", "values", &figure, &figure, &figure, "faults", "kind", &kind, "from",
                             &from, "to", &to),
                 0);
    cr_expect(is_simulated && from == 1 && to == 0);
    cr_expect_str_eq(kind, "corrupt");
    json_decref(document);
}

Test(p2p, ranks_on_one_gpu_are_labelled)
{
    shell_expect(
        WITH_STATUS(P2P("1x4090") "--ranks 3") " | grep -E 'RANKS|CAN|D\\\\D|^status' | sort -u", 0,
        "   D\\D     0      1      2 \n"
        "These figures are between 3 SIMULATED RANKS, all on device 0. P2P=Enabled is a copy within its\n"
        "status 0\n");
}

Test(p2p, too_little_memory_is_named)
{
    shell_expect_error(P2P("2x4090 --set memory=1M") "--numElems=1000000 >/dev/null", 1,
                       "cannot set up buffers of 3.8 MiB on the GPUs: cudaMalloc failed: out of memory");
    shell_expect(
        P2P("1x4090 --set pinned_limit=20K") "| grep FAILED", 0,
        "FAILED: A copy from GPU 0 to the host fails: cudaHostAlloc failed: out of memory (CUDA error 2).\n");
}

/* Each transfer is timed once a run: 208 times before the last matrix, and then GPU 0's before GPU 1's. */
#define FAILS_WITH_ALL_BUSY P2P("2x4090 --set fail_call_name=cudaEventElapsedTime --set fail_call=210")

Test(p2p, a_failure_with_all_gpus_busy_is_blamed_on_none_of_them)
{
    shell_expect(FAILS_WITH_ALL_BUSY "| awk '/ FAIL / { print $1, $2 } /^FAILED/' | cut -d: -f1,2", 0,
                 "0 FAIL\n1 FAIL\nFAILED: A copy from one of the GPUs, with all busy, to the host fails\n");
    json_t *document = shell_json(FAILS_WITH_ALL_BUSY "--json; test $? = 1");
    expect_member(json_array_get(json_object_get(document, "faults"), 0), "from", "null");
    json_decref(document);
}
