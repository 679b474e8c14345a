/* `shmccl doctor` on simulated boxes. */
#include "programs/perf/filters.h"
#include "support/shell.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

#define DOCTOR(box) "gpusim --box " box " -- shmccl doctor "
#define SUMS "gave the right sums."

TestSuite(doctor, .timeout = 300);

Test(doctor, a_sound_box_gets_a_sentence_for_each_check)
{
    shell_expect(
        WITH_STATUS(DOCTOR("2x4090")) UNWRAPPED
        " | grep -v -e /dev/shm -e PyTorch -e plugin | sed -E 's/[0-9]+\\.[0-9]([.,])/V\\1/g; s/ For 1.0 "
        "MiB.*//; s/, [01] warn.*//'",
        0,
        "ok The driver supports CUDA V, and this build needs V.\n"
        "ok CUDA finds GPUs 0 and 1: NVIDIA GeForce RTX 4090 (simulated).\n"
        "note These GPUs are simulated, so nothing here is about real cards.\n"
        "ok 256.0 MiB of shared memory can be pinned.\n"
        "ok No GPU has a display watchdog.\n"
        "note The system does not show the PCIe link of GPUs 0 and 1, as is usual in a virtual machine or "
        "under WSL2. "
        "-> `shmccl p2p` measures the links.\n"
        "ok The driver offers no P2P, as is normal for GeForce cards. Data goes through pinned host memory.\n"
        "ok Test data crossed the mapped and memcpy routes intact.\n"
        "ok An all-reduce of 2 ranks on all GPUs " SUMS "\n\n"
        "0 problems\n"
        "status 0\n");
}

/* Expects the exit status, and lines that start with the two texts. */
static void expect_findings(const char *box, int status, const char *first, const char *second)
{
    char command[512];
    char ending[32];
    /* Only a transfer that never ends is given a short time. */
    snprintf(command, sizeof command, "echo; " WITH_STATUS(DOCTOR("%s") "--timeout %s") "%s", box,
             strstr(box, "hanging") ? "5" : "100000days", UNWRAPPED);
    snprintf(ending, sizeof ending, "status %d", status);
    const char *out = shell_run(command)->out;
    const char *starts[] = {first, second, ending};
    for (size_t index = 0; index < sizeof starts / sizeof *starts; index++) {
        const char *found = strstr(out, starts[index]);
        cr_expect(found && found[-1] == '\n', "%s: no line starts with \"%s\" in%s", box, starts[index], out);
    }
}

#define LIES "problem The driver claims P2P that does not work. P2P from "
#define REDUCES(ranks) "ok An all-reduce of " #ranks " ranks on all GPUs " SUMS

Test(doctor, sound_boxes_of_every_shape_pass)
{
    expect_findings("1x4090", 0, "ok CUDA finds GPU 0: ", "ok An all-reduce of 2 ranks on the one GPU " SUMS);
    expect_findings("4x4090", 0, "ok The driver offers no P2P", REDUCES(4));
    expect_findings("8x4090", 0, "ok The driver offers no P2P", REDUCES(8));
    expect_findings("4x3090-p2p", 0, "ok The driver claims P2P for 6 of 6 pairs", REDUCES(4));
    expect_findings("4x3090-nvlink", 0, "ok The driver claims P2P for 2 of 6 pairs", REDUCES(4));
    expect_findings("6x4090-two-sockets", 0, "note GPUs 0, 2 and 4 share one link to the CPU", REDUCES(6));
}

Test(doctor, p2p_that_corrupts_is_a_problem_that_the_library_works_around)
{
    expect_findings("2x4090-broken-p2p", 1, LIES "GPU 0 to GPU 1 corrupts data", REDUCES(2));
    expect_findings("2x4090-dead-p2p", 1, LIES "GPU 0 to GPU 1 corrupts data", REDUCES(2));
    expect_findings("2x4090-one-way-p2p", 1, LIES "GPU 1 to GPU 0 corrupts data", REDUCES(2));
    expect_findings("4x3090-one-bad-link", 1, LIES "GPU 1 to GPU 2 corrupts data", REDUCES(4));
}

#define MISSED "problem shmccl does not avoid the faulty P2P among "

Test(doctor, a_faulty_pair_that_the_library_passes_needs_p2p_off)
{
    expect_findings(
        "2x4090 --set p2p=all --set read_ones=all", 1, LIES,
        MISSED "GPUs 0 and 1: its own test passed 1 of the pairs that failed here. -> Set SHMCCL_P2P=off.");
    shell_expect(DOCTOR("2x4090-dead-p2p") UNWRAPPED " | grep -c '^" MISSED "'", 1, "0\n");
}

Test(doctor, notes_of_what_is_hidden_or_missing_have_a_remedy)
{
    expect_findings(
        "2x4090 --set p2p=all --set stream_operations=off", 0,
        "note The IOMMU and ACS, which can break P2P, cannot be seen from here. -> If P2P fails, run",
        "note The driver has no stream waits, so kernels move large messages in place of the copy engines. "
        "-> To get them");
}

#define COUNT_FAILS \
    "2x4090 --set fail_call=1 --set fail_call_name=cudaGetDeviceCount --set fail_call_error=999"
#define ABOUT_CUDA " | grep -E '^status|CUDA' | sed 's/ ->.*//'"

Test(doctor, only_finding_no_device_is_put_down_to_cuda_visible_devices)
{
    shell_expect(WITH_STATUS("CUDA_VISIBLE_DEVICES=0 " DOCTOR(COUNT_FAILS)) UNWRAPPED ABOUT_CUDA, 0,
                 "problem The driver cannot count the GPUs: cudaErrorUnknown (CUDA error 999).\nstatus 1\n");
    shell_expect(WITH_STATUS("CUDA_VISIBLE_DEVICES=7 " DOCTOR("2x4090")) UNWRAPPED ABOUT_CUDA, 0,
                 "warning CUDA finds no GPU, and CUDA_VISIBLE_DEVICES is \"7\".\nstatus 0\n");
}

Test(doctor, p2p_that_hangs_is_outlived_and_the_remedy_is_tried)
{
    expect_findings("2x4090-hanging-p2p", 1,
                    LIES
                    "GPU 0 to GPU 1 hangs: the transfer did not finish within 5 s. -> Set SHMCCL_P2P=off",
                    "ok With SHMCCL_P2P=off, an all-reduce of 2 ranks on all GPUs " SUMS);
    shell_expect(WITH_STATUS("SHMCCL_P2P=off " DOCTOR(
                     "2x4090-hanging-p2p")) " | grep -cE 'SHMCCL_P2P is off|status 0'",
                 0, "2\n");
}

Test(doctor, what_only_slows_a_job_is_no_problem)
{
    expect_findings("2x4090-desktop", 0, "warning A display watchdog kills long kernels on GPU 0.",
                    REDUCES(2));
    expect_findings("2x4090-wsl", 0, "note The driver has no stream waits", REDUCES(2));
    expect_findings("2x4090 --set pinned_limit=8M", 0,
                    "warning Only about 8.0 MiB of shared memory can be pinned", REDUCES(2));
    expect_findings("2x4090 --set p2p=all --set ipc_open=off", 0, "warning P2P works within one process, but",
                    REDUCES(2));
}

/* A copy of /sys that has the box's card, with half of its lanes up. */
#define WITH_HALF_A_LINK                                                                                    \
    "export HWLOC_FSROOT=$(mktemp -d) && trap 'rm -r $HWLOC_FSROOT' EXIT && cd $HWLOC_FSROOT && "           \
    "card=sys/bus/pci/devices/0000:01:00.0 && mkdir -p $card && cd $card && head -c 64 /dev/zero >config "  \
    "&& "                                                                                                   \
    "echo 0x030000 >class && echo 0x10de >vendor && echo 16 GT/s | tee max_link_speed >current_link_speed " \
    "&& "                                                                                                   \
    "echo 16 >max_link_width && echo 8 >current_link_width && cd $HWLOC_FSROOT && "

Test(doctor, lanes_count_as_lost_only_if_copies_do_not_bring_them_up)
{
    shell_expect(WITH_HALF_A_LINK DOCTOR("1x4090") UNWRAPPED " | grep -c 'only 8 of the 16 .* under load'", 0,
                 "1\n");
    shell_expect(WITH_HALF_A_LINK DOCTOR("1x4090 --set pinned_limit=1M") UNWRAPPED
                 " | grep -oE 'Reseat|could not be read under load'",
                 0, "could not be read under load\n");
}

Test(doctor, an_unusable_driver_is_a_problem)
{
    expect_findings("2x4090 --set driver_version=11040", 1,
                    "problem The driver supports CUDA 11.4, which is too old",
                    "ok An all-reduce of 2 ranks on host buffers");
}

#define DROPPED(routes) "warning At attach the " routes " dropped, because on rank "

Test(doctor, says_why_a_route_is_dropped_and_that_the_others_work)
{
    expect_findings("2x4090-no-register", 0,
                    DROPPED("mapped and memcpy routes are") "0 cudaHostRegister failed",
                    REDUCES(2) " For 1.0 MiB it chose direct over staged");
    expect_findings("2x4090-bad-mapped", 0, DROPPED("mapped route is") "0 test data from rank 1", REDUCES(2));
    expect_findings("2x4090-bad-waits", 0, DROPPED("memcpy route is") "0 a stream wait passed before",
                    REDUCES(2));
}

Test(doctor, json_gives_every_problem_its_check_and_remedy)
{
    json_t *document = shell_json(DOCTOR("2x4090-dead-p2p") "--json; test $? = 1");
    json_t *findings, *finding;
    size_t index;
    int problems, is_simulated;
    cr_assert_eq(json_unpack(document, "{so si sb}", "findings", &findings, "problems", &problems,
                             "simulated", &is_simulated),
                 0);
    cr_expect(problems == 1 && is_simulated);
    json_array_foreach(findings, index, finding)
    {
        const char *check, *level, *remedy = NULL;
        json_unpack(finding, "{ss ss ss}", "check", &check, "level", &level, "remedy", &remedy);
        if (strcmp(level, "problem") == 0)
            problems -= remedy && strcmp(check, "p2p") == 0;
    }
    cr_expect_eq(problems, 0);
    json_decref(document);
}
