/*
 * The extents of the job's file that were used and are free again. Without this list the file would grow with
 * each subgroup, and so would its memory where holes cannot be punched, as under gVisor.
 *
 * An entry is one word that says "this extent is free and reads as zeros", and every change is one
 * compare-and-swap of one entry. So any ranks may call at the same time, and one that is stopped or killed
 * holds no lock: at worst the one extent that it was moving is lost until the file is closed.
 */
#pragma once

#include "base/region.h"

#include <stdatomic.h>
#include <stdbool.h>

#define FREE_LIST_ENTRIES 256

/* In shared memory. Zeros are an empty list. */
struct free_list {
    _Atomic uint64_t entries[FREE_LIST_ENTRIES];
};

/* Takes whole pages from the front of the smallest free extent that has enough. False if none has. */
bool free_list_take(struct free_list *free_list, uint64_t bytes, struct extent *extent);
/* Takes the whole of one entry, which may be empty. */
struct extent free_list_take_entry(struct free_list *free_list, int index);
/* Coalesces the extent with its neighbours. False if the list has no room for it. */
bool free_list_add(struct free_list *free_list, struct extent extent);
