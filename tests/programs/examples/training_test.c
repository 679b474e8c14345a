#include "programs/examples/support/trainer.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

TestSuite(training, .init = folder_make, .fini = folder_remove);

Test(training, one_two_and_three_ranks_follow_the_same_curve)
{
    struct curve alone = curve_of(in_folder(ON_CPU "--epochs 6"), 1);
    cr_assert_eq(alone.steps, 6 * EPOCH_STEPS);
    cr_expect_gt(alone.accuracy, 0.5, "nothing was learnt");
    for (int ranks = 1; ranks <= 3; ranks++) {
        struct curve shared = curve_run("", ranks, ON_CPU "--epochs 6");
        cr_expect_lt(curve_distance(&alone, &shared), ROUNDING, "%d ranks", ranks);
        cr_expect_eq(shared.accuracy, alone.accuracy);
    }
}

Test(training, accumulation_equals_the_big_batch)
{
    struct curve whole = curve_run("", 1, ON_CPU);
    for (int ranks = 1; ranks <= 3; ranks++) {
        struct curve in_parts = curve_run("", ranks, ON_CPU "--accumulate 4");
        cr_expect_lt(curve_distance(&whole, &in_parts), ROUNDING, "%d ranks", ranks);
    }
}

Test(training, the_bucket_size_changes_no_bit)
{
    struct curve many = curve_run("", 2, ON_CPU "--bucket-bytes 0");
    struct curve one = curve_run("", 2, ON_CPU "--bucket-bytes 1000000");
    cr_expect_eq(many.checksum, one.checksum);
}

Test(training, bfloat16_on_the_wire_moves_the_curve_a_little)
{
    struct curve full = curve_run("", 3, ON_CPU);
    struct curve rounded = curve_run("", 3, ON_CPU "--bf16");
    cr_expect_gt(curve_distance(&full, &rounded), ROUNDING);
    cr_expect_lt(curve_distance(&full, &rounded), 0.02);
}

Test(training, two_ranks_learn_fashion_mnist)
{
    if (access("/usr/share/datasets/fashion-mnist", F_OK) != 0)
        cr_skip_test("the package dataset-fashion-mnist is not installed");
    struct curve curve =
        curve_run("", 2, "train_mnist --backend cpu --hidden 16 --steps 60 --test-rows 1000 --verbose");
    cr_expect_gt(curve.accuracy, 0.65);
}

Test(training, shows_progress_only_on_a_terminal)
{
    const char *quiet = "train_mnist --backend cpu --data . --epochs 1";
    const struct shell *shell = in_folder("%s", quiet);
    cr_expect(shell->status == 0 && !*shell->err && !strchr(shell->out, '\r'), "%s%s", shell->out,
              shell->err);

    char command[512];
    snprintf(command, sizeof command, "cd %s && %s 2>/dev/tty", folder_path(""), quiet);
    struct shell *watched = shell_start(command);
    char shown[256] = "";
    shell_await(watched, "test accuracy");
    cr_expect(read(watched->terminal, shown, sizeof shown - 1) > 0 &&
              strstr(shown, "\repoch 1: step 1 of 1"));
    cr_expect_eq(shell_finish(watched)->status, 0);
}

Test(training, wrong_usage_is_named)
{
    expect_failure(in_folder(ON_CPU "--epochs -1"), 2, "--epochs takes a whole number");
    expect_failure(in_folder(ON_CPU "--hidden 0"), 2, "--hidden takes a whole number from 1");
    expect_failure(in_folder(ON_CPU "--batch 99999999999999999999"), 2, "--batch takes");
    expect_failure(in_folder(ON_CPU "--accumulate 3"), 2, "--accumulate 3 does not divide --batch 16");
    expect_failure(in_folder(ON_CPU "--backend tpu"), 2, "cpu, gpu, cuda or auto");
    expect_failure(in_folder(ON_CPU "--checkpoint ''"), 2, "--checkpoint takes a path");
    expect_failure(in_folder(ON_CPU "--colour"), 2, "--colour");
    expect_failure(in_folder(ON_CPU "extra"), 2, "'extra'");
    expect_failure(in_folder("shmccl run -n 3 " ON_CPU "--accumulate 8"), 1, "too small for 3 ranks");
    expect_failure(in_folder("CUDA_VISIBLE_DEVICES= " TRAINER "--backend gpu"), 1, "finds none");
    cr_expect_not_null(strstr(in_folder("train_mnist --help")->out, "Example:"));
}

Test(hello, every_rank_prints_the_sum)
{
    shell_expect("hello", 0, "rank 0 of 1: the sum is 1\n");
    shell_expect("shmccl run -n 3 hello | sort", 0,
                 "rank 0 of 3: the sum is 6\nrank 1 of 3: the sum is 6\nrank 2 of 3: the sum is 6\n");
    shell_expect_error("SHMCCL_TIMEOUT=soon hello", 1, "SHMCCL_TIMEOUT");
}
