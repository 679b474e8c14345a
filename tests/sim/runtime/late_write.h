/*
 * Stream order makes a copy's data visible to the next kernel, but not to a peer that sees a store of that
 * kernel. That takes a release at system scope, which is why CUDA puts a fence before a stream write. To
 * model this, the first bytes of a copy to registered memory are withheld as a late write, which passes to
 * the kernel behind the copy. They land when that kernel does such a release or accesses them, or a while
 * after its last instruction.
 */
#pragma once

#include <stdint.h>

typedef struct {
    uint64_t address; /* the host's; 0 if there is no such write */
    char bytes[8];
} late_write;

/* The bytes that it will overwrite, or NULL. `sequence` is that of the operation that carries the write. */
char *late_write_place(const late_write *self, uint64_t sequence);
void late_write_land(late_write *self, uint64_t sequence);
