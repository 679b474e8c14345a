/* The CUDA back end on simulated boxes, against the CPU back end on one rank. */
#include "programs/examples/support/trainer.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

TestSuite(training, .init = folder_make, .fini = folder_remove);

/* Past the end of an epoch, whose last step has fillers. */
#define SOME_STEPS "--steps 9 "
#define ON_GPU TRAINER "--backend cuda "
#define NO_P2P "gpusim --box 2x4090 --"

static void expect_cpu_curve(const char *route, const char *box)
{
    char logged[32];
    snprintf(logged, sizeof logged, "over %s,", route);
    struct curve on_cpu = curve_run("", 1, ON_CPU SOME_STEPS);
    for (int ranks = 1; ranks <= 3; ranks++) {
        const struct shell *shell = in_folder(
            "SHMCCL_LOG=info SHMCCL_ROUTE=%s gpusim --box %s -- shmccl run -n %d " TRAINER SOME_STEPS, route,
            box, ranks);
        struct curve on_gpu = curve_of(shell, ranks);
        cr_expect_lt(curve_distance(&on_cpu, &on_gpu), ROUNDING, "%d ranks", ranks);
        cr_expect_not_null(strstr(shell->out, "back end cuda"));
        cr_expect(ranks == 1 || strstr(shell->err, logged), "another route was taken: %s", shell->err);
    }
}

Test(training, follows_the_cpus_curve_over_p2p)
{
    expect_cpu_curve("p2p", "4x3090-p2p");
}

Test(training, follows_the_cpus_curve_over_mapped_memory)
{
    expect_cpu_curve("mapped", "4x4090");
}

Test(training, follows_the_cpus_curve_over_copy_engines)
{
    expect_cpu_curve("memcpy", "4x4090");
}

Test(training, follows_the_cpus_curve_when_ranks_share_cards_and_accumulate)
{
    struct curve on_cpu = curve_run("", 1, ON_CPU SOME_STEPS);
    struct curve on_gpu = curve_run(NO_P2P, 3, ON_GPU SOME_STEPS "--accumulate 2");
    cr_expect_lt(curve_distance(&on_cpu, &on_gpu), ROUNDING);
}

Test(training, rounds_for_the_wire_as_the_cpu_does)
{
    struct curve exact = curve_run("", 2, ON_CPU SOME_STEPS);
    struct curve on_cpu = curve_run("", 2, ON_CPU SOME_STEPS "--bf16");
    struct curve on_gpu = curve_run(NO_P2P, 2, ON_GPU SOME_STEPS "--bf16");
    cr_expect_lt(curve_distance(&on_cpu, &on_gpu), curve_distance(&on_cpu, &exact) / 2);
}

Test(training, resuming_equals_an_unbroken_run_and_the_cpu_can_take_over)
{
    struct curve unbroken = curve_run(NO_P2P, 2, ON_GPU "--steps 4");
    curve_run(NO_P2P, 2, ON_GPU "--steps 2 --checkpoint saved");
    cr_expect_eq(curve_run(NO_P2P, 2, ON_GPU "--steps 4 --checkpoint saved").checksum, unbroken.checksum);

    const struct shell *shell = in_folder(NO_P2P " " ON_CPU "--steps 4 --checkpoint saved");
    cr_expect_eq(curve_of(shell, 1).checksum, unbroken.checksum);
    cr_expect_not_null(strstr(shell->out, "back end cpu"));
}
