/*
 * Stream order shows a copy's data to the next kernel, but not to whoever sees a store of that kernel: that
 * takes a release at system scope, which is why CUDA puts a fence before a stream's write operation. So the
 * first bytes of a copy to registered memory may stay behind, and pass to the kernel that follows it. They
 * land when that kernel releases or touches them, or a while after its last instruction.
 */
#pragma once

#include <stdint.h>

typedef struct {
    uint64_t address; /* the host's; 0 if there is no such write */
    char bytes[8];
} late_write;

/* Where it will land, or NULL. `sequence` is that of the operation that has it. */
char *late_write_place(const late_write *self, uint64_t sequence);
void late_write_land(late_write *self, uint64_t sequence);
