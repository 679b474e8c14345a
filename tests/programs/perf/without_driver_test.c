/* `shmccl p2p` and `shmccl doctor` where there is no GPU. */
#include "programs/perf/filters.h"
#include "support/shell.h"

#include <criterion/criterion.h>
#include <string.h>

#define SHMCCL "CUDA_VISIBLE_DEVICES= shmccl "
#define MATRIX "   D\\D     0      1 \n     0     #      # \n     1     #      # \n"

TestSuite(no_gpu, .timeout = 120);

Test(no_gpu, p2p_measures_between_processes_and_says_so)
{
    shell_expect(WITH_STATUS(SHMCCL "p2p --numElems=1000") WITHOUT_FIGURES " | sed 's/no GPU: .*/no GPU/'", 0,
                 "[Shared-Memory Bandwidth Latency Test]\n"
                 "There is no GPU\n"
                 "These figures are between 2 PROCESSES on the CPU, through shared memory.\n\n"
                 "Unidirectional Shared-Memory Bandwidth Matrix (GB/s)\n" MATRIX
                 "Bidirectional Shared-Memory Bandwidth Matrix (GB/s)\n" MATRIX
                 "Shared-Memory Latency Matrix (us)\n" MATRIX "\n"
                 "Figures vary from run to run, with clocks and with other work on the machine.\n"
                 "The data of every cell was verified, and arrived intact.\n"
                 "status 0\n");
}

Test(no_gpu, p2p_has_a_row_and_column_for_each_rank)
{
    const char *between;
    double corner;
    json_t *document = shell_json(SHMCCL "p2p --numElems=1 --ranks 3 --json");
    cr_assert_eq(json_unpack(document, "{ss s[{s[[][][FFF!]!]}{}{}!] s[!]}", "between", &between, "matrices",
                             "values", &corner, &corner, &corner, "faults"),
                 0);
    cr_expect_str_eq(between, "processes");
    cr_expect_gt(corner, 0);
    json_decref(document);
}

Test(no_gpu, p2p_shades_cells_and_shows_progress_on_a_terminal_only)
{
    struct shell *shell = shell_run(SHMCCL "p2p --numElems=1");
    cr_expect_null(strchr(shell->out, '\033'));
    cr_expect_str_empty(shell->err);
    shell_expect("script -qec '" SHMCCL
                 "p2p --numElems=1' /dev/null </dev/null | grep -aoE 'Matrix 3 of 3|48;5;28m' | sort -u",
                 0, "48;5;28m\nMatrix 3 of 3\n");
}

Test(no_gpu, wrong_usage_is_named)
{
    shell_expect_error(SHMCCL "p2p --numElems=0", 2,
                       "--numElems is \"0\", but it takes a whole number from 1");
    shell_expect_error(SHMCCL "p2p --ranks 17", 2, "from 2 to 16");
    shell_expect_error(SHMCCL "p2p --timeout 0", 2, "--timeout must be above 0");
    shell_expect_error(SHMCCL "doctor --timeout 0", 2, "--timeout must be above 0");
}

Test(no_gpu, doctor_explains_the_absence_and_reduces_host_buffers)
{
    shell_expect(SHMCCL "doctor" UNWRAPPED
                        " | grep -cE -e '(No GPU can be used|finds no GPU).* -> To use GPUs, ' "
                        "-e '^ok An all-reduce of 2 ranks on host buffers gave the right sums'",
                 0, "2\n");
}

Test(no_gpu, doctor_names_a_malformed_setting)
{
    shell_expect(WITH_STATUS("SHMCCL_P2P=maybe shmccl doctor"), 0,
                 "problem  SHMCCL_P2P is \"maybe\", but it takes on or off.\n"
                 "         -> Correct or unset it, and run this again.\n\n"
                 "1 problem, 0 warnings.\n"
                 "status 1\n");
}
