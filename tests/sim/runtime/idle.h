/* Whether anything in the run can still go on by itself. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* For the engine's thread, without the lock, when it has stalled at that value of the bell. True if Linux
 * shows every other thread of the run's processes asleep. A thread may spin for ever, so it is also true once
 * the bell has stood still for long. */
bool run_is_idle(uint32_t bell);
