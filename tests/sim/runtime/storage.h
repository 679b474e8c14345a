/* The bytes behind device memory. Each process cuts its slabs from one nameless file, which others open
 * through /proc, so a slab outlives its owner for as long as anyone maps it and nothing is left behind.
 * A slab fills with junk piece by piece as it is first used, so a large one is cheap. */
#pragma once

#include "runtime/process.h"

#include <sys/types.h>

typedef struct storage_header storage_header;

/* Says where a slab is, to any process. */
typedef struct {
    uint64_t file_inode, pid_namespace, offset, size;
    pid_t owner;
    int descriptor;
} storage_address;

typedef struct {
    storage_header *header; /* NULL for no slab */
    char *bytes;
    storage_address address;
} storage;

cudaError_t storage_create(storage *self, uint64_t size);
cudaError_t storage_open(storage *self, const storage_address *address);
void storage_close(storage *self);

/* For an importer that will never use it again: counts as closed from now on. */
void storage_drop_import(storage *self);

/* For the owner: refuses all later opens. If a live process has it open, returns that pid instead of 0. */
pid_t storage_revoke(storage *self);

/* These need no lock. The first must come before any use of those bytes. The second does the same for one
 * offset, and gives the widest range around it that is ready. */
void storage_touch(const storage *self, uint64_t offset, uint64_t size);
void storage_touch_around(const storage *self, uint64_t offset, uint64_t *begin, uint64_t *end);

/* As a float of any width it is huge or NaN, and as a counter it is far ahead. */
enum {
    JUNK_BYTE = 0x7f
};
