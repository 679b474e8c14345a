/* Brings a communicator's ranks into one job's profile, for SHMCCL_REPORT. */
#pragma once

#include "monitor/profiler.h"

/* Collective. It includes profiler_add. A failure fails the communicator. */
shmccl_status profiling_begin(struct profiled *profiled);
