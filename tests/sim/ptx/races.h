/* Finds races in a block's shared memory, whichever way the threads happened to run: two threads use a byte
 * with plain accesses, one of them writes it, and no barrier lies between. Any barrier counts for all
 * threads, even that of a warp, so a race can be missed but there are no false reports. */
#pragma once

#include "regions.h"

/* Raises a fault if the request, which lies in shared memory, races with an earlier one. */
void ptx_races_check(ptx_warp *warp, const ptx_instruction *instruction, const ptx_request *request,
                     bool writes);
