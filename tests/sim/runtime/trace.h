/* The trace of each operation's dependencies, complete or not: a line of JSON for each operation, appended to
 * the file that GPUSIM_TRACE names. Without that variable, these functions do nothing. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint64_t *sequences; /* the holder frees them */
    size_t count;
} trace_list;

void trace_note_dependency(trace_list *dependencies, uint64_t sequence);
void trace_operation(uint64_t sequence, int gpu, const char *label, const trace_list *dependencies);
