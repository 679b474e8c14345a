/* An IDX file is a magic number, the length of each dimension (all big-endian 32-bit), and then the bytes. */
#include "dataset.h"

#include "fail.h"

#include <endian.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#define MAGIC_OF_BYTES 0x800 /* plus the number of dimensions */
#define MOST_BYTES INT_MAX

struct idx {
    char path[PATH_MAX];
    uint32_t shape[3]; /* rows; for images also height and width */
};

/* Says why a read stopped early. */
static const char *explain_stop(gzFile file, const struct idx *idx)
{
    int code;
    gzerror(file, &code);
    if (code == Z_ERRNO)
        return problem("cannot read %s: %s", idx->path, strerror(errno));
    if (code == Z_OK || code == Z_BUF_ERROR)
        return problem("%s is cut off", idx->path);
    return problem("%s is damaged, and cannot be unzipped", idx->path);
}

static const char *read_exactly(gzFile file, const struct idx *idx, void *into, size_t bytes)
{
    return gzread(file, into, bytes) == (int)bytes ? NULL : explain_stop(file, idx);
}

static const char *read_header(gzFile file, struct idx *idx, unsigned dimensions, size_t *bytes)
{
    uint32_t magic;
    const char *wrong = read_exactly(file, idx, &magic, sizeof magic);
    if (wrong)
        return wrong;
    if (be32toh(magic) != MAGIC_OF_BYTES + dimensions)
        return problem("%s is not an IDX file of %s: its magic number is 0x%08x, not 0x%08x", idx->path,
                       dimensions == 1 ? "labels" : "images", be32toh(magic), MAGIC_OF_BYTES + dimensions);
    wrong = read_exactly(file, idx, idx->shape, dimensions * sizeof *idx->shape);
    if (wrong)
        return wrong;
    *bytes = 1;
    for (unsigned i = 0; i < dimensions; i++) {
        idx->shape[i] = be32toh(idx->shape[i]);
        *bytes *= idx->shape[i];
        if (*bytes == 0 || *bytes > MOST_BYTES)
            return problem("%s announces %s", idx->path, *bytes ? "2 GiB of data or more" : "no data");
    }
    return NULL;
}

static const char *read_content(gzFile file, struct idx *idx, unsigned dimensions, struct bytes *content)
{
    const char *wrong = read_header(file, idx, dimensions, &content->length);
    if (wrong)
        return wrong;
    content->start = allocate(content->length);
    wrong = read_exactly(file, idx, content->start, content->length);
    if (wrong)
        return wrong;
    /* Only at the very end does zlib compare the checksum. */
    if (gzgetc(file) != -1)
        return problem("%s is longer than its header says", idx->path);
    int code;
    gzerror(file, &code);
    return code == Z_OK ? NULL : explain_stop(file, idx);
}

/* zlib reads a file that is not gzipped as it stands. */
static const char *read_file(const char *folder, const char *name, unsigned dimensions, struct idx *idx,
                             struct bytes *content)
{
    static const char *const endings[] = {"", ".gz"};
    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++) {
        if (snprintf(idx->path, sizeof idx->path, "%s/%s%s", folder, name, endings[i]) >= PATH_MAX)
            return problem("the path of the data folder is too long");
        gzFile file = gzopen(idx->path, "rb");
        if (!file && errno == ENOENT)
            continue;
        if (!file)
            return problem("cannot open %s: %s", idx->path, strerror(errno));
        const char *wrong = read_content(file, idx, dimensions, content);
        gzclose(file);
        return wrong;
    }
    return problem(
        "neither %s nor %s.gz is in %s; on Debian or Ubuntu install dataset-fashion-mnist, or name a "
        "folder of IDX files with --data",
        name, name, folder);
}

static const char *read_set(const char *folder, const char *images_name, const char *labels_name,
                            struct idx *images, struct dataset *dataset)
{
    struct idx labels;
    const char *wrong = read_file(folder, images_name, 3, images, &dataset->images);
    if (!wrong)
        wrong = read_file(folder, labels_name, 1, &labels, &dataset->labels);
    if (wrong)
        return wrong;
    if (images->shape[0] != labels.shape[0])
        return problem("%s has %u images, but %s has %u labels", images->path, images->shape[0], labels.path,
                       labels.shape[0]);
    const uint8_t *label = dataset->labels.start;
    for (size_t row = 0; row < dataset_rows(dataset); row++) {
        if (label[row] >= CLASSES)
            return problem("%s gives row %zu the label %d; labels go from 0 to %d", labels.path, row,
                           label[row], CLASSES - 1);
    }
    return NULL;
}

const char *dataset_read(const char *folder, struct dataset *train, struct dataset *test)
{
    struct idx first;
    struct idx second;
    const char *wrong = read_set(folder, "train-images-idx3-ubyte", "train-labels-idx1-ubyte", &first, train);
    if (!wrong)
        wrong = read_set(folder, "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte", &second, test);
    if (wrong)
        return wrong;
    if (first.shape[1] != second.shape[1] || first.shape[2] != second.shape[2])
        return problem("%s has images of %u x %u pixels, but %s of %u x %u", first.path, first.shape[1],
                       first.shape[2], second.path, second.shape[1], second.shape[2]);
    return NULL;
}

void dataset_free(struct dataset *dataset)
{
    free(dataset->images.start);
    free(dataset->labels.start);
}

void dataset_get(const struct dataset *dataset, size_t row, float *pixels, uint8_t *label)
{
    size_t count = dataset_pixels(dataset);
    const uint8_t *image = (const uint8_t *)dataset->images.start + row * count;
    for (size_t i = 0; i < count; i++)
        pixels[i] = image[i] * (1.0F / UINT8_MAX);
    *label = ((const uint8_t *)dataset->labels.start)[row];
}
