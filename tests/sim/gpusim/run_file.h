/* The file that holds a run's shared state, in TMPDIR. */
#pragma once

#include "common/run.h"

#include <limits.h>

typedef struct {
    char path[PATH_MAX];
    int descriptor;
    run_state *state; /* starts as zeros */
} run_file;

/* Also removes the files of runs whose gpusim was killed. Says why on stderr if it fails. */
bool run_file_create(run_file *file);
void run_file_remove(run_file *file);
