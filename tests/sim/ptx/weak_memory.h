/* The weak-memory model, for memory that other devices or processes can see. It produces only behaviour that
 * the PTX memory model allows, and prefers the worst.
 *
 * Each block has a cache of lines and a store buffer. A plain store changes the cached line and stays in the
 * buffer. It is published, which means written to memory, when a thread that it is ordered before does a
 * release, or when the block ends. A plain load is served by the cached line, unless that was filled before
 * the last acquire that is ordered before the load. Only program order and barriers order the threads of a
 * block. Device scope suffices for the device's own memory; host and peer memory need system scope. */
#pragma once

#include "regions.h"

static inline bool ptx_weak_applies(const ptx_grid *grid, const ptx_range *range)
{
    return (range->flags & MEMORY_VISIBLE) && !(range->flags & MEMORY_FAULTY_LINK) &&
           !grid->launch.strong_memory;
}

/* Plain accesses. These set `places` to the cached bytes that each lane is to read or write. The pointers are
 * valid until the next call. */
void ptx_weak_load(ptx_warp *warp, const ptx_access *access, const ptx_request *request, uint32_t lanes,
                   char **places);
void ptx_weak_store(ptx_warp *warp, const ptx_access *access, const ptx_request *request, char **places);

/* Called before a strong access, which bypasses the cache. Publishes the block's plain stores to those bytes
 * and invalidates its cached copy, so that the block stays coherent with itself. */
void ptx_weak_flush_and_invalidate(ptx_block *block, uint64_t address, unsigned bytes);

/* Does the same before a strong load by `lanes`, and caches the line. Returns NULL, or a stale value
 * that the load is to return: a word is stale once, if a load of its neighbour has cached it and no
 * acquire has followed. */
const char *ptx_weak_load_strong(ptx_warp *warp, const ptx_access *access, const ptx_range *range,
                                 uint64_t address, uint32_t lanes);

/* Called before a strong load that does not acquire at system scope. Refills lines that an acquire has
 * outdated, so that they can be stale again by the time that the load sees a flag. */
void ptx_weak_prefetch(ptx_block *block);

/* Called before a strong store. Returns the index of an element that the caller is to delay with
 * ptx_weak_store_late, or -1. That tears vectors, and lets relaxed stores overtake each other. */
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
/* Publishes all buffered stores and returns true. If the block has made a strong store, the first call
 * instead pauses it and returns false, so that others can see that flag without the data. */
bool ptx_weak_end_block(ptx_block *block);
void ptx_weak_free(ptx_weak *weak);
