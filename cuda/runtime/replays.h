/*
 * Counts the calls that graphs replay, for SHMCCL_REPORT. The host counts all others as they are made.
 *
 * A captured call's first kernel adds it to the totals in device memory, and stores them in the staging
 * memory too, where the profiler's thread reads them.
 */
#pragma once

#include "cuda/runtime/context.h"

/* Adds to the profile what the kernels have counted since `collected`, and updates that. */
void replays_collect(const struct gpu_context *context, struct replay_total collected[LANE_ROWS]);
