#include "base/numbers.h"
#include "programs/examples/support/trainer.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>
#include <zlib.h>

TestSuite(checkpoint, .init = folder_make, .fini = folder_remove);

#define SAVING ON_CPU "--checkpoint saved "

Test(checkpoint, resuming_equals_an_unbroken_run)
{
    struct curve unbroken = curve_run("", 2, ON_CPU);
    curve_run("", 2, SAVING "--epochs 1");
    cr_expect_eq(curve_run("", 2, SAVING "--steps 10").first_step, EPOCH_STEPS + 1);
    struct curve rest = curve_run("", 2, SAVING);
    cr_assert(rest.first_step == 11 && rest.steps == unbroken.steps - 10);
    cr_expect_arr_eq(rest.losses, unbroken.losses + 10, rest.steps * sizeof(double));
    cr_expect_eq(rest.checksum, unbroken.checksum);

    struct curve done = curve_run("", 3, SAVING);
    cr_expect(done.steps == 0 && done.checksum == unbroken.checksum && done.accuracy == unbroken.accuracy);
    cr_expect_str_eq(in_folder("ls saved*")->out, "saved\n");
}

Test(checkpoint, a_damaged_or_mismatched_one_is_refused_and_left_as_it_is)
{
    static const struct {
        const char *damage, *options, *words;
    } cases[] = {
        {"echo 'my notes' >saved", "", "saved is not a checkpoint"},
        {"truncate -s 0 saved", "", "saved is not a checkpoint"},
        {"truncate -s 20 saved", "", "saved is cut off"},
        {"truncate -s -4 saved", "", "damaged or cut off"},
        {"echo >>saved", "", "damaged"},
        {"printf oops | dd of=saved bs=1 seek=999 conv=notrunc", "", "damaged"},
        {"printf x | dd of=saved bs=1 seek=20 conv=notrunc", "", "damaged"},
        {"printf '\\2' | dd of=saved bs=1 seek=8 conv=notrunc", "", "format version 2"},
        {"true", "--hidden 5", "12 hidden units (--hidden), but this one has 5"},
        {"true", "--batch 8", "16 rows in a step (--batch), but this one has 8"},
        {"cp t10k-images* train-images* && cp t10k-labels* train-labels*", "", "97 training rows"},
    };
    PREPARE(SAVING "--steps 2 && mv saved good");
    for (size_t i = 0; i < LENGTH_OF(cases); i++) {
        PREPARE("cp good saved && %s && cp saved before", cases[i].damage);
        expect_failure(in_folder("shmccl run -n 2 " SAVING "%s", cases[i].options), 1, cases[i].words);
        cr_expect_eq(in_folder("cmp saved before")->status, 0, "%s", cases[i].words);
    }
}

Test(checkpoint, a_path_that_cannot_be_written_is_found_before_training)
{
    const struct shell *shell = in_folder("shmccl run -n 2 " ON_CPU "--checkpoint nowhere/saved");
    expect_failure(shell, 1, "cannot write nowhere/saved: No such file");
    cr_expect_null(strstr(shell->out, "step 1"));
    expect_failure(in_folder(ON_CPU "--checkpoint ."), 1, "not a regular file");
}

Test(checkpoint, a_write_that_fails_halfway_keeps_the_old_one)
{
    PREPARE(SAVING "--hidden 4096 --steps 2 && cp saved before");
    expect_failure(in_folder("trap '' XFSZ; ulimit -f 2048; " SAVING "--hidden 4096"), 1,
                   "cannot write saved: File too large");
    cr_expect_str_eq(in_folder("cmp saved before && ls saved*")->out, "saved\n");
}

Test(checkpoint, a_save_removes_the_drafts_of_killed_runs_and_no_other_file)
{
    PREPARE(
        "mkdir in && cd in && touch saved.1.draft saved.2.draft saved.my.draft saved.3.drafts other.4.draft");
    PREPARE("ulimit -c 0; ulimit -f 2048; ! " ON_CPU "--checkpoint in/saved --hidden 4096");
    cr_expect_str_eq(in_folder("find in -name 'saved.*.draft' -size +0 | wc -l")->out, "1\n");
    PREPARE("flock in/saved.2.draft " ON_CPU "--checkpoint in/saved --steps 1");
    cr_expect_str_eq(in_folder("ls in | xargs")->out,
                     "other.4.draft saved saved.2.draft saved.3.drafts saved.my.draft\n");
}

Test(checkpoint, closed_streams_and_a_strict_umask_change_nothing)
{
    PREPARE(SAVING "&& mv saved usual");
    PREPARE("umask 277; " SAVING "<&- >&- 2>&- && cmp saved usual");
}

/* Version 1 as the documentation gives it. Every later release must pass this test as it stands. */
struct version_1 {
    char magic[8];
    uint32_t version, classes, pixels, hidden, batch, rows;
    uint64_t step;
    struct {
        float hidden_weights[SIDE * SIDE][HIDDEN], hidden_biases[HIDDEN];
        float output_weights[HIDDEN][10], output_biases[10];
    } values, momentum;
    uint32_t checksum;
} __attribute__((packed));

/* Hidden unit c sums the pixels that class c lights, and feeds output c. */
static void write_perfect_model(uint64_t step)
{
    struct version_1 file = {.version = 1,
                             .classes = 10,
                             .pixels = SIDE * SIDE,
                             .hidden = HIDDEN,
                             .batch = BATCH,
                             .rows = TRAIN_ROWS,
                             .step = step};
    memcpy(file.magic, "SHMMNIST", sizeof file.magic);
    for (int pixel = 0; pixel < 30; pixel++) {
        file.values.hidden_weights[pixel][pixel / 3] = 1;
        file.values.output_weights[pixel / 3][pixel / 3] = 10;
    }
    file.checksum = crc32(0, (const Bytef *)&file, sizeof file - sizeof file.checksum);
    FILE *out = fopen(folder_path("saved"), "wb");
    cr_assert(out && fwrite(&file, sizeof file, 1, out) == 1 && fclose(out) == 0);
}

Test(checkpoint, version_1_opens_as_documented)
{
    write_perfect_model(5);
    struct curve curve = curve_run("", 2, SAVING "--steps 6");
    cr_expect(curve.first_step == 6 && curve.steps == 1);
    cr_expect_lt(curve.losses[0], 1e-3);
    cr_expect_eq(curve.accuracy, 1);
}
