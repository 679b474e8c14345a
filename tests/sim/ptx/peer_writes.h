/* The option late_peer_writes: stores to another GPU stay in flight for a while. Stores to host memory take
 * another path and can overtake them, but they stay in order among themselves. */
#pragma once

#include "regions.h"

static inline bool ptx_peer_writes_are_delayed(const ptx_grid *grid, const ptx_range *range)
{
    return grid->is_delaying && range->flags & PTX_MEMORY_PEER;
}

void ptx_peer_writes_begin(ptx_grid *grid);
/* A store of up to 16 bytes. `mask` has a bit for each byte that it really writes. */
void ptx_peer_writes_add(ptx_grid *grid, uint64_t address, const void *data, unsigned bytes, uint16_t mask);
/* Called before each release at system scope. Some releases start a new delay. */
void ptx_peer_writes_count_release(ptx_grid *grid);
/* Both stop delaying stores for the rest of the kernel. The first lands the stores in flight, and the
 * second drops them. */
void ptx_peer_writes_flush_and_end(ptx_grid *grid);
void ptx_peer_writes_end(ptx_grid *grid);
