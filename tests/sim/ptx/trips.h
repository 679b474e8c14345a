/* Counts a grid's trips: the longest chain of reads of host or peer memory and system fences in which each
 * must end before the next starts. docs/simulator-ptx.md has the rules. */
#pragma once

#include "machine.h"

/* Sets `block->trips`, which the other functions need. */
void ptx_trips_begin_block(ptx_block *block, const ptx_grid *grid);
void ptx_trips_free(ptx_trips *trips); /* NULL is allowed */

/* Called before each instruction runs. */
void ptx_trips_issue(ptx_warp *warp, const ptx_instruction *instruction, uint32_t lanes);

/* Called when a barrier or a warp collective completes, with a mask of lanes for each of `count` warps. */
void ptx_trips_synchronize(ptx_warp *first, const uint32_t *lanes, uint32_t count);
