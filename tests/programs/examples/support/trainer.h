/* Runs train_mnist as a user would, on a small data set in a folder of the test's own. */
#pragma once

#include "base/error.h"
#include "support/shell.h"

#include <stdint.h>

/* With --batch 16 the last step of an epoch has one row, so that other ranks get fillers. */
#define TRAIN_ROWS 97
#define TEST_ROWS 40
#define SIDE 6
#define HIDDEN 12
#define BATCH 16
#define EPOCH_STEPS 7

#define MOST_STEPS 64

/* A suite's .init and .fini. The folder holds the four IDX files, not gzipped. */
void folder_make(void);
void folder_remove(void);
const char *folder_path(const char *name); /* lasts until the next call */

/* Runs a shell command in the folder. */
struct shell *in_folder(const char *format, ...) PRINTF_LIKE(1);
/* The same, and fails the test unless it succeeds. */
#define PREPARE(...) cr_assert_eq(in_folder(__VA_ARGS__)->status, 0)

/* The trainer with the sizes above, to which a command may add options. */
#define TRAINER "train_mnist --data . --hidden 12 --batch 16 --bucket-bytes 1024 --verbose "
#define ON_CPU TRAINER "--backend cpu "

struct curve {
    int first_step; /* counted from 1 */
    int steps;
    double losses[MOST_STEPS];
    unsigned long checksum;
    double test_loss;
    double accuracy;
};

/* Expects success, and that `ranks` ranks ended with the same bits. */
struct curve curve_of(const struct shell *shell, int ranks);
/* `prefix` stands before `shmccl run`, and `command` is what that starts. */
struct curve curve_run(const char *prefix, int ranks, const char *command);
/* The largest difference between the losses of two runs of the same steps, the test loss among them. */
double curve_distance(const struct curve *a, const struct curve *b);

/* The rounding error of float32 over a few dozen steps. */
#define ROUNDING 1e-5

void expect_failure(const struct shell *shell, int status, const char *words);
