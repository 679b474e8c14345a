/* `shmccl topo`. */
#include "tools/commands.h"
#include "tools/common/options.h"
#include "tools/common/output.h"
#include "tools/topo/report.h"

#include <stdlib.h>

int topo_command(int argc, char **argv)
{
    static struct topo_report report;
    bool json = false;
    int dtype = SHMCCL_FLOAT32;
    const char *dtypes[DTYPE_COUNT + 1] = {NULL};
    for (int index = 0; index < DTYPE_COUNT; index++)
        dtypes[index] = shmccl_dtype_name(index);
    const struct command_option options[] = {
        {"xml", "FILE", "Show the machine in a file from `lstopo --whole-io`, in place of this one.",
         .text = &report.request.xml_file},
        {"assume-p2p", NULL, "Plan as if P2P worked between all GPUs, and do not try it.",
         .flag = &report.request.assumes_p2p},
        {"type", "TYPE", "The element type that the plans are for. Default: float32.", 'd', .choice = &dtype,
         .choices = dtypes},
        {"json", NULL, "Print JSON.", .flag = &json},
        {0},
    };
    const struct usage usage = {
        .command = "topo",
        .description =
            "Draws the machine as a tree, and shows the path between each pair of GPUs, their ring, "
            "the figures of their link to the host, and the plan for each message size with its predicted "
            "time. To learn where P2P works and to time the link, it starts a short job on "
            "all GPUs.",
        .example = "CUDA_VISIBLE_DEVICES=0,2 shmccl topo --type bfloat16",
        .options = options,
    };
    options_parse(&usage, argc, argv);
    report.request.dtype = (shmccl_dtype)dtype;

    if (topo_report_make(&report) != SHMCCL_OK)
        return output_error("%s", shmccl_last_error());
    if (json)
        return output_json(topo_report_as_json(&report));
    topo_report_print(&report);
    return EXIT_SUCCESS;
}
