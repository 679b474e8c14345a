/* The bytes behind device memory. Each process cuts its slabs from one nameless file, which others open
 * through /proc, so a slab outlives its owner for as long as anyone maps it and nothing is left behind.
 * A slab fills with junk piece by piece as it is first used, so a large one is cheap. */
#pragma once

#include "runtime/process.h"

#include <sys/types.h>

typedef struct slab_header slab_header;

/* Says where a slab is, to any process. */
typedef struct {
    uint64_t file_inode, pid_namespace, offset, size;
    pid_t owner;
    int descriptor;
} slab_address;

typedef struct {
    slab_header *header; /* NULL for no slab */
    char *bytes;
    slab_address address;
} slab;

cudaError_t slab_create(slab *self, uint64_t size);
cudaError_t slab_open(slab *self, const slab_address *address);
void slab_close(slab *self);

/* For an importer that will never use it again: counts as closed from now on. */
void slab_abandon(slab *self);

/* For the owner: refuses all later opens. If a live process has it open, returns that pid instead of 0. */
pid_t slab_withdraw(slab *self);

/* These need no lock. The first must come before any use of those bytes. The second does the same for one
 * offset, and gives the widest range around it that is ready. */
void slab_touch(const slab *self, uint64_t offset, uint64_t size);
void slab_touch_around(const slab *self, uint64_t offset, uint64_t *begin, uint64_t *end);

/* As a float of any width it is huge or NaN, and as a counter it is far ahead. */
enum {
    JUNK_BYTE = 0x7f
};
