/*
 * Regions of the job's one shared-memory file. Their pages are allocated before anybody touches them, so a
 * full /dev/shm is an error here and never a SIGBUS later. Forked children do not inherit the mappings.
 */
#pragma once

#include <shmccl/shmccl.h>

#include <stdbool.h>
#include <stdint.h>

struct extent {
    uint64_t offset;
    uint64_t bytes;
};

size_t region_round(size_t bytes); /* up to whole pages */
uint64_t region_free_space(int file);
/* The bytes from `offset` to this process's limit on the size of files. Passing it would raise SIGXFSZ. */
uint64_t region_room_from(uint64_t offset);

shmccl_status region_commit(int file, struct extent extent);
/* Punches a hole. False where that cannot be done; the pages then stay until the file is closed. */
bool region_discard(int file, struct extent extent);
/* Makes it read as zeros, by a hole if that can be punched. It allocates nothing. */
bool region_clear(int file, struct extent extent);

/* Ranks that are threads of one process get the same address, so that race detectors see one memory. */
shmccl_status region_map(int file, struct extent extent, void **address);
/* A mapping that no other rank of this process shares, for a rank that will register it with CUDA. */
shmccl_status region_map_apart(int file, struct extent extent, void **address);
/* For part of such a mapping, before it is pinned. False if the kernel has none to give. */
bool region_ask_for_huge_pages(char *start, size_t bytes);
void region_unmap(void *address); /* either kind; NULL too */
