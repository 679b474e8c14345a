/*
 * The trainer's state in a file. docs/trainer.md gives the format, which later releases must go on reading.
 */
#pragma once

#include "dataset.h"

#include <stdbool.h>

/* What a run must share with the one that it resumes. */
enum trait {
    TRAIT_PIXELS,
    TRAIT_HIDDEN,
    TRAIT_BATCH,
    TRAIT_ROWS,
    TRAIT_COUNT
};

struct checkpoint {
    const char *path;
    uint32_t traits[TRAIT_COUNT];
    uint64_t step;
    struct bytes state; /* float32 values in host memory */
};

/* Both return NULL, or what went wrong. */

/*
 * Fills in the step and the state from a file that is whole and has the same traits. No file is no failure.
 */
const char *checkpoint_read(struct checkpoint *checkpoint, bool *found);
/* Whenever the program or the machine stops, the path holds all of the old checkpoint or all of the new. */
const char *checkpoint_write(const struct checkpoint *checkpoint);
