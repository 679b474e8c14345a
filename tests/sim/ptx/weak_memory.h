/* The weak-memory model, for memory that other devices or processes can see. It shows only what the PTX
 * memory model allows, and tries to show the worst of it.
 *
 * Each block has a cache of lines. A plain store changes the line and waits in a log, until a thread that it
 * is ordered before does a release, or the block ends. A plain load is served by the line, unless that was
 * filled before the last acquire that is ordered before the load. Only program order and barriers order the
 * threads of a block. Device scope counts for the device's own memory; the rest takes system scope. */
#pragma once

#include "regions.h"

static inline bool ptx_weak_applies(const ptx_grid *grid, const ptx_range *range)
{
    return (range->flags & MEMORY_VISIBLE) && !(range->flags & MEMORY_FAULTY_LINK) &&
           !grid->launch.strong_memory;
}

/* Plain accesses. These give the place that each lane is to read or write, until the next call. */
void ptx_weak_load(ptx_warp *warp, const ptx_access *access, const ptx_request *request, uint32_t lanes,
                   char **places);
void ptx_weak_store(ptx_warp *warp, const ptx_access *access, const ptx_request *request, char **places);

/* Comes before a strong access, which goes to memory and must agree with the block's plain ones. */
void ptx_weak_flush_and_invalidate(ptx_block *block, uint64_t address, unsigned bytes);

/* Stands for that before a strong load by `lanes`, and caches the line. Returns NULL, or an older value that
 * the load is to give: a word is stale once, if a load of its neighbour has cached it and no acquire has
 * followed. */
const char *ptx_weak_load_strong(ptx_warp *warp, const ptx_access *access, const ptx_range *range,
                                 uint64_t address, uint32_t lanes);

/* Comes before a strong load that does not acquire at system scope. Refills lines that an acquire has
 * outdated, so that they can be stale again by the time that the load sees a flag. */
void ptx_weak_prefetch(ptx_block *block);

/* Returns the element that is to arrive late, through ptx_weak_store_late, or -1. That tears vectors, and
 * lets relaxed stores overtake each other. */
int ptx_weak_begin_strong_store(ptx_warp *warp, const ptx_access *access);
char *ptx_weak_store_late(ptx_warp *warp, uint32_t lane, const ptx_range *range, uint64_t address,
                          unsigned bytes);

void ptx_weak_release(ptx_warp *warp, uint32_t lanes, ptx_scope scope);
void ptx_weak_acquire(ptx_warp *warp, uint32_t lanes, ptx_scope scope);
void ptx_weak_reach_barrier(ptx_warp *warp, uint32_t barrier);
void ptx_weak_leave_barrier(ptx_warp *warp, uint32_t barrier);
/* Orders what the lanes of `group` have done before what `lanes` do next. */
void ptx_weak_synchronize_lanes(ptx_warp *warp, uint32_t lanes, uint32_t group);

void ptx_weak_begin_slice(ptx_block *block);
/* Publishes everything and returns true, or pauses the block so that others first see it unpublished. */
bool ptx_weak_end_block(ptx_block *block);
void ptx_weak_free(ptx_weak *weak);
