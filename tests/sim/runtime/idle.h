/* Detects that no process of the run can make progress, for the option slow_stream. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Called by the engine's thread, without the lock, when it has stalled at that value of the bell. True if
 * /proc shows every other thread of the run's processes asleep. A thread may spin for ever, so it is also
 * true once the bell has not changed for 50 ms. */
bool run_is_idle(uint32_t bell);
