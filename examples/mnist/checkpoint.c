#include "checkpoint.h"

#include "draft.h"
#include "fail.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#define MAGIC "SHMMNIST"
#define VERSION 1

/* The file is this header, the state, and the CRC-32 of both. */
struct header {
    char magic[8];
    uint32_t version;
    uint32_t classes;
    uint32_t traits[TRAIT_COUNT];
    uint64_t step;
};

_Static_assert(sizeof(struct header) == 40, "the header is stored as it lies in memory");
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "checkpoints are little-endian");

static const char *const trait_names[TRAIT_COUNT] = {
    [TRAIT_PIXELS] = "pixels in an image",
    [TRAIT_HIDDEN] = "hidden units (--hidden)",
    [TRAIT_BATCH] = "rows in a step (--batch)",
    [TRAIT_ROWS] = "training rows",
};

/* The checksum comes before the traits, so that damage is not reported as a different run. */
static const char *decode(const char *content, size_t length, struct checkpoint *checkpoint)
{
    const char *path = checkpoint->path;
    struct header header = {0};
    memcpy(&header, content, length < sizeof header ? length : sizeof header);
    if (memcmp(header.magic, MAGIC, sizeof header.magic) != 0)
        return problem("%s is not a checkpoint of train_mnist", path);
    uint32_t checksum;
    if (length < sizeof header + sizeof checksum)
        return problem("%s is cut off", path);
    if (header.version != VERSION)
        return problem("%s has format version %u, and this program reads version %d", path, header.version,
                       VERSION);
    length -= sizeof checksum;
    memcpy(&checksum, content + length, sizeof checksum);
    if (checksum != crc32_z(0, (const Bytef *)content, length))
        return problem("%s is damaged or cut off: its checksum is wrong", path);
    for (int i = 0; i < TRAIT_COUNT; i++) {
        if (header.traits[i] != checkpoint->traits[i])
            return problem("%s is from a run with %u %s, but this one has %u", path, header.traits[i],
                           trait_names[i], checkpoint->traits[i]);
    }
    if (header.classes != CLASSES || length != sizeof header + checkpoint->state.length)
        return problem("%s holds a model of another size", path);
    checkpoint->step = header.step;
    memcpy(checkpoint->state.start, content + sizeof header, checkpoint->state.length);
    return NULL;
}

static const char *read_file(FILE *file, struct checkpoint *checkpoint)
{
    struct stat facts;
    if (fstat(fileno(file), &facts) != 0 || !S_ISREG(facts.st_mode))
        return problem("%s is not a regular file", checkpoint->path);
    char *content = allocate(facts.st_size);
    size_t length = fread(content, 1, facts.st_size, file);
    const char *wrong = ferror(file) ? problem("cannot read %s: %s", checkpoint->path, strerror(errno))
                                     : decode(content, length, checkpoint);
    free(content);
    return wrong;
}

const char *checkpoint_read(struct checkpoint *checkpoint, bool *found)
{
    FILE *file = fopen(checkpoint->path, "rb");
    *found = file != NULL;
    if (!file)
        return errno == ENOENT ? NULL : problem("cannot open %s: %s", checkpoint->path, strerror(errno));
    const char *wrong = read_file(file, checkpoint);
    fclose(file);
    return wrong;
}

/* If it fails, errno says why. */
static bool write_file(FILE *file, const struct checkpoint *checkpoint)
{
    struct header header = {.version = VERSION, .classes = CLASSES, .step = checkpoint->step};
    memcpy(header.magic, MAGIC, sizeof header.magic);
    memcpy(header.traits, checkpoint->traits, sizeof header.traits);
    const struct bytes *state = &checkpoint->state;
    uint32_t checksum =
        crc32_z(crc32_z(0, (const Bytef *)&header, sizeof header), state->start, state->length);

    return fwrite(&header, sizeof header, 1, file) == 1 &&
           fwrite(state->start, state->length, 1, file) == 1 &&
           fwrite(&checksum, sizeof checksum, 1, file) == 1 && fflush(file) == 0 && fsync(fileno(file)) == 0;
}

const char *checkpoint_write(const struct checkpoint *checkpoint)
{
    char draft[PATH_MAX];
    FILE *file = draft_open(checkpoint->path, draft);
    bool is_saved = file && write_file(file, checkpoint) && rename(draft, checkpoint->path) == 0;
    const char *wrong = is_saved ? NULL : problem("cannot write %s: %s", checkpoint->path, strerror(errno));
    if (file && !is_saved)
        unlink(draft);
    if (file)
        fclose(file);
    return wrong;
}
