#include "base/numbers.h"
#include "programs/examples/support/trainer.h"

#include <criterion/criterion.h>

TestSuite(dataset, .init = folder_make, .fini = folder_remove);

#define IMAGES "train-images-idx3-ubyte"
#define LABELS "train-labels-idx1-ubyte"
#define TEST_IMAGES "t10k-images-idx3-ubyte"

/* A command that overwrites bytes, given in octal escapes. */
#define POKE(file, offset, bytes) "printf '" bytes "' | dd of=" file " bs=1 seek=" #offset " conv=notrunc"

struct damage {
    const char *command;
    const char *words;
};

static const struct damage to_content[] = {
    {"rm " LABELS, "neither " LABELS " nor " LABELS ".gz is in copy"},
    {"truncate -s 0 " IMAGES, "is cut off"},
    {"truncate -s 9 " IMAGES, "is cut off"},
    {"truncate -s -1 " TEST_IMAGES, "is cut off"},
    {"echo >>" LABELS, "longer than its header says"},
    {"cp " LABELS " " IMAGES, "not an IDX file of images: its magic number is 0x00000801"},
    {"echo '<html>' >" LABELS, "not an IDX file of labels"},
    {"cp t10k-labels-idx1-ubyte " LABELS, "has 97 images, but copy/" LABELS},
    {POKE(TEST_IMAGES, 8, "\\0\\0\\0\\4\\0\\0\\0\\11"), "of 4 x 9"},
    {POKE(LABELS, 13, "\\12"), "gives row 5 the label 10"},
    {POKE(IMAGES, 4, "\\377\\377\\377\\377"), "2 GiB"},
    {POKE(IMAGES, 7, "\\0"), "no data"},
};

static void expect_refusal(const struct damage *damage, const char *then)
{
    PREPARE("rm -rf copy && mkdir copy && cp *-ubyte copy && cd copy && %s && %s", damage->command, then);
    expect_failure(in_folder(ON_CPU "--data copy"), 1, damage->words);
}

Test(dataset, bad_files_get_clear_errors)
{
    for (size_t i = 0; i < LENGTH_OF(to_content); i++)
        expect_refusal(&to_content[i], "true");
}

Test(dataset, bad_files_get_the_same_errors_when_gzipped)
{
    for (size_t i = 0; i < LENGTH_OF(to_content); i++)
        expect_refusal(&to_content[i], "gzip *");
}

Test(dataset, damage_to_the_gzip_stream_is_noticed)
{
    static const struct damage to_stream[] = {
        {"gzip * && truncate -s 500 " IMAGES ".gz", IMAGES ".gz is cut off"},
        {"gzip * && truncate -s -3 " IMAGES ".gz", IMAGES ".gz is cut off"},
        {"gzip * && truncate -s -8 " LABELS ".gz && echo garbage >>" LABELS ".gz", LABELS ".gz is damaged"},
        {"rm " IMAGES " && mkdir " IMAGES, "cannot read copy/" IMAGES},
    };
    for (size_t i = 0; i < LENGTH_OF(to_stream); i++)
        expect_refusal(&to_stream[i], "true");
}

Test(dataset, gzipped_and_plain_files_train_alike)
{
    struct curve plain = curve_of(in_folder(ON_CPU), 1);
    PREPARE("gzip *");
    cr_expect_eq(curve_of(in_folder(ON_CPU), 1).checksum, plain.checksum);
}

Test(dataset, a_missing_folder_ends_all_ranks_and_names_the_package)
{
    expect_failure(in_folder("shmccl run -n 2 " ON_CPU "--data nowhere"), 1, "install dataset-fashion-mnist");
}
