/* The host memory behind simulated device memory. Each process allocates from one memfd, which IPC importers
 * open through /proc. So an allocation outlives its owner for as long as anyone maps it, and no file is left
 * behind. Each granule is filled with junk at its first use, so a large allocation is cheap. */
#pragma once

#include "runtime/process.h"

#include <sys/types.h>

typedef struct storage_header storage_header;

/* Identifies an allocation to any process. An IPC handle contains one. */
typedef struct {
    uint64_t file_inode, pid_namespace, offset, size;
    pid_t owner;
    int descriptor;
} storage_address;

typedef struct {
    storage_header *header; /* NULL if there is no storage */
    char *bytes;
    storage_address address;
} storage;

cudaError_t storage_create(storage *self, uint64_t size);
cudaError_t storage_open(storage *self, const storage_address *address);
void storage_close(storage *self);

/* For an importer that will never use it again: counts as closed from now on, but stays mapped. */
void storage_drop_import(storage *self);

/* For the owner: refuses all later opens. If a live process has it open, returns that pid instead of 0. */
pid_t storage_revoke(storage *self);

/* These need no lock. storage_touch fills a range's untouched granules with junk, and must precede any use of
 * it. storage_touch_around does so for one offset, and returns a filled range around it. */
void storage_touch(const storage *self, uint64_t offset, uint64_t size);
void storage_touch_around(const storage *self, uint64_t offset, uint64_t *begin, uint64_t *end);

/* As a float of any width it is huge or NaN, and as a counter it is far ahead. */
enum {
    JUNK_BYTE = 0x7f
};
