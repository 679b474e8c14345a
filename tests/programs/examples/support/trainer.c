#include "programs/examples/support/trainer.h"

#include "support/random.h"

#include <criterion/criterion.h>
#include <endian.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char folder[] = P_tmpdir "/shmccl-trainer-XXXXXX";

const char *folder_path(const char *name)
{
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

static FILE *start_idx(const char *name, uint32_t rows, uint32_t dimensions)
{
    FILE *file = fopen(folder_path(name), "wb");
    cr_assert_not_null(file);
    uint32_t header[] = {htobe32(0x800 + dimensions), htobe32(rows), htobe32(SIDE), htobe32(SIDE)};
    cr_assert_eq(fwrite(header, sizeof *header, 1 + dimensions, file), 1 + dimensions);
    return file;
}

/* Each class lights three pixels of its own, over dim noise. */
static void write_set(const char *images_name, const char *labels_name, uint32_t rows)
{
    FILE *images = start_idx(images_name, rows, 3);
    FILE *labels = start_idx(labels_name, rows, 1);
    struct random random = {rows};
    for (uint32_t row = 0; row < rows; row++) {
        int label = random_below(&random, 10);
        fputc(label, labels);
        for (int pixel = 0; pixel < SIDE * SIDE; pixel++)
            fputc(pixel / 3 == label ? 255 : random_one_in(&random, 2) * random_below(&random, 64), images);
    }
    cr_assert(fclose(images) == 0 && fclose(labels) == 0);
}

void folder_make(void)
{
    cr_assert_not_null(mkdtemp(folder));
    write_set("train-images-idx3-ubyte", "train-labels-idx1-ubyte", TRAIN_ROWS);
    write_set("t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte", TEST_ROWS);
}

void folder_remove(void)
{
    in_folder("rm -r %s", folder);
}

struct shell *in_folder(const char *format, ...)
{
    char command[2048];
    int length = snprintf(command, sizeof command, "cd %s || exit; ", folder);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(command + length, sizeof command - length, format, arguments);
    va_end(arguments);
    return shell_run(command);
}

struct curve curve_of(const struct shell *shell, int ranks)
{
    cr_assert_eq(shell->status, 0, "status %d: %s%s", shell->status, shell->out, shell->err);
    struct curve curve = {.test_loss = NAN, .accuracy = NAN};
    int checksums = 0;
    for (const char *line = shell->out; *line; line += strcspn(line, "\n"), line += *line != '\0') {
        int step;
        double loss;
        unsigned long checksum;
        if (sscanf(line, "step %d: loss %lf", &step, &loss) == 2) {
            cr_assert_lt(curve.steps, MOST_STEPS);
            curve.first_step = step - curve.steps;
            curve.losses[curve.steps++] = loss;
        } else if (sscanf(line, "rank %*d: state checksum %lx", &checksum) == 1) {
            cr_expect(checksums++ == 0 || checksum == curve.checksum, "the ranks differ:\n%s", shell->out);
            curve.checksum = checksum;
        }
        sscanf(line, "test loss: %lf", &curve.test_loss);
        sscanf(line, "test accuracy: %lf", &curve.accuracy);
    }
    cr_assert(checksums == ranks && !isnan(curve.test_loss + curve.accuracy), "it printed:\n%s", shell->out);
    return curve;
}

struct curve curve_run(const char *prefix, int ranks, const char *command)
{
    return curve_of(in_folder("%s shmccl run -n %d %s", prefix, ranks, command), ranks);
}

double curve_distance(const struct curve *a, const struct curve *b)
{
    cr_assert(a->steps > 0 && a->steps == b->steps && a->first_step == b->first_step, "the steps differ");
    /* The test loss is printed with four decimals. */
    double distance = fabs(a->test_loss - b->test_loss) - 1e-4;
    for (int i = 0; i < a->steps; i++)
        distance = fmax(distance, fabs(a->losses[i] - b->losses[i]));
    return distance;
}

void expect_failure(const struct shell *shell, int status, const char *words)
{
    cr_expect(shell->status == status && strstr(shell->err, words), "no \"%s\"; status %d: %s", words,
              shell->status, shell->err);
    cr_expect_null(strstr(shell->out, "accuracy"), "%s", shell->out);
}
