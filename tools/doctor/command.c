/* `shmccl doctor`: the order of its checks, and its output. */
#include "tools/commands.h"
#include "tools/common/options.h"
#include "tools/common/output.h"
#include "tools/doctor/checks.h"

#include <stdlib.h>

/* A malformed setting fails every communicator, so no other check can run after it. */
static bool check_settings(struct doctor *doctor)
{
    if (settings_resolve(NULL, &doctor->settings) != SHMCCL_OK) {
        doctor_add(doctor, LEVEL_PROBLEM, "settings", "Correct or unset it, and run this again.", "%s.",
                   shmccl_last_error());
        return false;
    }
    return true;
}

static void run_checks(struct doctor *doctor)
{
    if (!check_settings(doctor))
        return;
    check_driver(doctor);
    check_shared_memory(doctor);
    if (doctor->inventory.count > 0) {
        check_pinned_memory(doctor);
        check_modes(doctor);
        load_links(doctor, load_by_copies);
        check_links(doctor);
    }
    if (doctor->inventory.count > 1) {
        check_p2p(doctor);
        check_iommu(doctor);
        check_acs(doctor);
    }
    check_all_reduce(doctor);
    check_python(doctor);
}

int doctor_command(int argc, char **argv)
{
    static struct doctor doctor = {.root = ""};
    uint64_t timeout = UINT64_C(10000000000);
    bool wants_json = false;
    const struct command_option options[] = {
        {"timeout", "TIME", "When a transfer counts as hung. Default: 10 s.", .nanoseconds = &timeout},
        {"json", NULL, "Print JSON.", .flag = &wants_json},
        {0},
    };
    const struct usage usage = {
        .command = "doctor",
        .description =
            "Checks the driver, /dev/shm, pinned memory, the display watchdog, the PCIe links, whether "
            "claimed P2P works, the IOMMU and ACS, runs a verified all-reduce, and checks PyTorch: its CUDA, "
            "its calls of NCCL, and the plugin's compiler. Each finding "
            "comes with its remedy. The exit status is 1 if there is a problem.",
        .example = "shmccl doctor",
        .options = options,
    };
    options_parse(&usage, argc, argv);
    if (timeout == 0)
        options_refuse(&usage, "--timeout must be above 0");
    doctor.timeout = (double)timeout * 1e-9;
    doctor.prints = !wants_json;
    doctor.findings = json_array();
    run_checks(&doctor);
    output_progress("%s", "");

    int problems = doctor.counts[LEVEL_PROBLEM];
    int warnings = doctor.counts[LEVEL_WARNING];
    if (!wants_json)
        printf("\n%d problem%s, %d warning%s.\n", problems, problems == 1 ? "" : "s", warnings,
               warnings == 1 ? "" : "s");
    else if (output_json(json_pack("{sO si si sb}", "findings", doctor.findings, "problems", problems,
                                   "warnings", warnings, "simulated", doctor.inventory.is_simulated)) !=
             EXIT_SUCCESS)
        return EXIT_FAILURE;
    return problems ? EXIT_FAILURE : EXIT_SUCCESS;
}
