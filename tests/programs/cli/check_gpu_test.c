/* How gpu-check judges, and what it survives. tests/gpu_check/rehearse runs all of it from its bundle. */
#include "support/shell.h"

#include <criterion/criterion.h>
#include <string.h>

TestSuite(gpu_check, .timeout = 120);

/*
 * In a new folder, which links to the build's programs, so that a test can put a script in the place of one.
 */
#define IN_A_COPY                                                                                           \
    "build=${PATH%%/bin:*} && cd $(mktemp -d) && trap \"rm -r $PWD\" EXIT && mkdir bin && "                 \
    "cp \"$build/gpu-check\" . && ln -s \"$build\"/bin/* bin && ln -s \"$build/lib\" . && "                 \
    "ln -s /usr/share/datasets/fashion-mnist data && "                                                      \
    "script() { rm -f $1; printf '#!/bin/sh\\nreal=\"%s\"\\n%s\\n' \"$build/$1\" \"$2\" >$1; chmod +x $1; " \
    "} && "

static const struct shell *expect_report(const char *command, int status, const char *const *phrases)
{
    const struct shell *shell = shell_run(command);
    cr_expect_eq(shell->status, status, "status %d:\n%s%s", shell->status, shell->out, shell->err);
    for (; *phrases; phrases++)
        cr_expect(strstr(shell->out, *phrases), "no \"%s\" in:\n%s%s", *phrases, shell->out, shell->err);
    return shell;
}

#define EXPECT_REPORT(command, status, ...) \
    expect_report(IN_A_COPY command, status, (const char *const[]){__VA_ARGS__, NULL})

Test(gpu_check, vouches_for_nothing_without_a_gpu)
{
    const struct shell *shell =
        EXPECT_REPORT("CUDA_VISIBLE_DEVICES= ./gpu-check", 1, "because CUDA finds no GPU",
                      "No GPU could be used, so nothing was checked.");
    cr_expect_null(strstr(shell->out, "train"), "%s", shell->out);
}

Test(gpu_check, does_not_take_simulated_gpus_for_real_ones)
{
    EXPECT_REPORT("gpusim --box 1x4090 -- ./gpu-check costs", 1, "--simulated was not given",
                  "nothing was checked");
}

Test(gpu_check, names_the_glibc_that_it_needs)
{
    EXPECT_REPORT(
        "echo 'glibc: 2.99' >about.txt && "
        "script bin/gpu_experiments 'echo version GLIBC_2.99 not found >&2; exit 1' && ./gpu-check costs",
        1, "need glibc 2.99 or later");
}

Test(gpu_check, refuses_wrong_usage)
{
    shell_expect_error(IN_A_COPY "./gpu-check trian", 2, "there is no part \"trian\"");
    shell_expect_error(IN_A_COPY "./gpu-check --time soon", 2, "--time takes");
    shell_expect_error(IN_A_COPY "./gpu-check -R '('", 2, "no regular expression");
    shell_expect_error(IN_A_COPY "./gpu-check --box 2x4090", 2, "--box needs --simulated");
    shell_expect_error(IN_A_COPY "./gpu-check --report /nonexistent/report", 2, "cannot write");
    shell_expect_error("scripts/gpu-check --bundle", 2, "--bundle takes one FILE");
}

Test(gpu_check, marks_every_figure_of_a_rehearsal)
{
    json_t *report = shell_json(IN_A_COPY "./gpu-check --simulated nccl >&2 && cat gpu-check.json");
    expect_member(report, "simulated", "true");
    expect_member(report, "finished", "true");
    const json_t *steps = json_object_get(report, "steps");
    cr_assert_eq(json_array_size(steps), 4);
    for (size_t step = 0; step < json_array_size(steps); step++) {
        expect_member(json_array_get(steps, step), "verdict", "\"passed\"");
        const json_t *figures = json_object_get(json_array_get(steps, step), "figures");
        cr_expect_gt(json_array_size(figures), 0);
        for (size_t figure = 0; figure < json_array_size(figures); figure++)
            expect_member(json_array_get(figures, figure), "simulated", "true");
    }
    json_decref(report);
}

Test(gpu_check, starts_its_own_ranks_in_the_shell_of_a_launcher)
{
    EXPECT_REPORT(
        "SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_NTASKS=1 RANK=0 WORLD_SIZE=1 ./gpu-check --simulated nccl", 0,
        "passed   nccl: 2 ranks of NCCL");
}

/* In the place of the trainer: its losses, and the library's line on the plan. */
#define TRAINER(lines)                                                                             \
    "script bin/train_mnist 'case \"$*\" in *cpu*) loss=2.0;; *) " lines ";; esac; "               \
    "[ ${RANK:-0} = 1 ] || echo step 1: loss $loss; echo test accuracy: 0.5; echo state checksum " \
    "${sum:-1}; "                                                                                  \
    "echo all_reduce of 1 KiB: direct over ${route:-$SHMCCL_ROUTE}, because so >&2' && "

Test(gpu_check, fails_a_wrong_curve_or_unequal_ranks_and_goes_on)
{
    EXPECT_REPORT(
        TRAINER("loss=2.0; [ $SHMCCL_ROUTE != mapped ] || loss=2.01; "
                "[ $SHMCCL_ROUTE != memcpy ] || sum=$RANK") "./gpu-check --simulated --box 2x4090 train",
        1, "FAILED   train: 2 ranks over mapped", "from the CPU's\n", "FAILED   train: 2 ranks over memcpy",
        "the ranks' weights differ", "passed   train: 2 ranks over staged");
}

Test(gpu_check, does_not_credit_a_route_that_was_not_taken)
{
    EXPECT_REPORT(TRAINER("loss=2.0; route=staged") "./gpu-check --simulated --box 2x4090 train", 1,
                  "FAILED   train: 2 ranks over mapped", "did not take that route",
                  "passed   train: 2 ranks over staged", "not run  train: 2 ranks over p2p");
    EXPECT_REPORT("./gpu-check --simulated --box 2x4090-bad-mapped bench", 1,
                  "FAILED   bench: 2 ranks over mapped", "passed   bench: 2 ranks over staged");
    EXPECT_REPORT("./gpu-check --simulated --box 2x4090 bench", 0, "passed   bench: 2 ranks over memcpy",
                  "not run  bench: 2 ranks over p2p", "P2P is not proven here");
}

Test(gpu_check, times_each_path_on_one_card_and_credits_none_that_was_not_taken)
{
    EXPECT_REPORT("./gpu-check --simulated paths", 0,
                  "passed   paths: the figures that attach measures, with 2 ranks on one GPU",
                  "duplex: ", "passed   paths: LL, 2 ranks, gated",
                  "reduce-scatter of 4.0 KiB: ", "passed   paths: the general kernel, 2 ranks, spinning",
                  "passed   paths: memcpy in a graph, 2 ranks, spinning");
    EXPECT_REPORT(
        "script bin/shmccl 'case \"$*\" in *256,4K*) SHMCCL_ALGO=direct exec \"$real\" \"$@\";; esac' && "
        "./gpu-check --simulated --box 2x4090 paths",
        1, "FAILED   paths: LL, 2 ranks", "did not take that path", "FAILED   paths: the figures");
}

Test(gpu_check, runs_the_chosen_tests_and_never_one_that_needs_a_simulated_box)
{
    EXPECT_REPORT("./gpu-check --simulated -R 'nccl/errors/an_id|gpu/bad_boxes' tests", 0,
                  "refused_at_once, gated", "refused_at_once, spinning", "tests        2 passed,   0 failed");
    EXPECT_REPORT("./gpu-check --simulated -R gpu/bad_boxes tests", 1, "-R matches no GPU test");
    shell_expect_error("CUDA_VISIBLE_DEVICES= TEST_SIMULATED=0 gpu_tests --filter 'query/*'", 1,
                       "there is no GPU");
}

Test(gpu_check, shows_where_a_driver_differs_from_the_simulator)
{
    EXPECT_REPORT("GPUSIM_SET='blocking_first_launch=on ipc_open=off' ./gpu-check --simulated --box "
                  "2x4090-desktop rules",
                  0, "cudaFree: returns", "the first launch of a kernel: blocks (simulated); DIFFERS",
                  "in its exporter: 400 cudaErrorInvalidResourceHandle (simulated); DIFFERS",
                  "and ended with: 702", "enabling it: 217");
    EXPECT_REPORT("GPUSIM_SET=queue_depth=8 ./gpu-check --simulated costs", 0,
                  "until a call blocks: 7 (simulated); DIFFERS");
}

/* It takes compute-sanitizer's four options, and then runs the program. */
#define SANITIZER(lines) "script tool 'tool=$2; shift 8; " lines "' && "

Test(gpu_check, believes_the_sanitizer_only_with_its_summary_and_keeps_its_libraries_from_it)
{
    EXPECT_REPORT(
        SANITIZER(
            "case $LD_LIBRARY_PATH in */lib*) exit 3;; esac; \"$@\"; case $tool in "
            "memcheck) echo ERROR SUMMARY: 0 errors;; synccheck) exit 99;; esac") "./gpu-check --simulated "
                                                                                  "--sanitizer ./tool "
                                                                                  "sanitizer",
        1, "passed   sanitizer: memcheck over memcpy", "FAILED   sanitizer: synccheck", "with status 99",
        "FAILED   sanitizer: racecheck", "gave no summary");
}

Test(gpu_check, fails_a_step_that_misses_its_deadline)
{
    EXPECT_REPORT("script bin/shmccl '[ $1 = doctor ] || { echo so far; sleep 100; }' && "
                  "CUDA_VISIBLE_DEVICES= ./gpu-check",
                  1, "passed   doctor: shmccl doctor", "FAILED   doctor: shmccl topo",
                  "did not end within 10 s", "| so far");
}

/* It ignores SIGTERM, and has a child in another session. Both hold the shell's stderr, as descriptor 9. */
#define HANGING "exec 9>&2 && " SANITIZER("trap \"\" TERM; setsid sleep 100 & touch hangs; sleep 100")

Test(gpu_check, ends_a_hung_step_with_all_its_processes_when_the_time_is_up)
{
    EXPECT_REPORT(HANGING "./gpu-check --simulated --time 30s --sanitizer ./tool sanitizer", 1,
                  "time ran out while it was running", "No time was left for 3 steps");
}

Test(gpu_check, has_its_report_on_disk_while_a_step_hangs_and_closes_it_when_interrupted)
{
    EXPECT_REPORT(HANGING "{ ./gpu-check --simulated --sanitizer ./tool sanitizer >/dev/null & } && "
                          "until [ -e hangs ]; do sleep 0.1; done; cat gpu-check.txt; kill $!; wait $!; "
                          "status=$?; cat gpu-check.txt; exit $status",
                  1, "running  sanitizer: memcheck over mapped", "The check has not finished.",
                  "The check was interrupted.");
}
