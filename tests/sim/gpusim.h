/* The simulator's own API, for tests. Only the simulated runtime has these functions, so find them with
 * dlsym(RTLD_DEFAULT, name); NULL means that the GPUs are real. They initialise CUDA, do not count as runtime
 * calls, and work after a sticky error. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Changes options for this process, given as in GPUSIM_SET, and starts the count for fail_call again. */
typedef bool gpusim_set_function(const char *assignments);

/* A count of this process: "calls" towards fail_call, or the "allocations" (registrations and imports
 * included), "streams", "events" or "graphs" that exist, or the kernels, copies and stream operations that
 * are "pending". Or, for a device, a count of `gpusim --stats`, such as "bytes_up", over all processes so
 * far. Returns -1 if there is no such count. */
typedef int64_t gpusim_count_function(const char *name, int device);

/* Decodes the program's kernels now, so that the children that it forks need not each do so. This one does
 * not initialise CUDA, and changes nothing that a program can see. */
typedef void gpusim_decode_function(void);

gpusim_decode_function gpusim_decode;
gpusim_set_function gpusim_set;
gpusim_count_function gpusim_count;
