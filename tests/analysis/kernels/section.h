/* A dump of the section .nv_fatbin: one fat binary for each module, with zeros between them. */
#pragma once

#include "runtime/fat_binary.h"

#include <err.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

struct section {
    const char *next;
    const char *end;
};

static inline struct section section_open(const char *path)
{
    struct stat status;
    int descriptor = open(path, O_RDONLY);
    if (descriptor < 0 || fstat(descriptor, &status) != 0)
        err(EXIT_FAILURE, "cannot open %s", path);
    const char *start = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (start == MAP_FAILED)
        err(EXIT_FAILURE, "cannot read %s", path);
    return (struct section){start, start + status.st_size};
}

/* NULL after the last. */
static inline const char *section_next_module(struct section *section)
{
    while (section->next < section->end && !*section->next)
        section->next++;
    if (section->next >= section->end)
        return NULL;
    const char *binary = section->next;
    if (fat_binary_size(binary) == 0)
        errx(EXIT_FAILURE, "a fat binary is of an unknown kind");
    section->next += fat_binary_size(binary);
    return binary;
}
