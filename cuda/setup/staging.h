/* Sizes, maps and pins the staging memory. This rank's outboxes go to `numa_node`, unless it is -1. */
#pragma once

#include "cuda/runtime/context.h"

/* Both are collective. If any rank cannot pin the region, the first sets `fault` and leaves none open. */
shmccl_status staging_open_pinned(struct gpu_context *context, int numa_node, struct phrase *fault);
/* It takes the place of a pinned region, if one is open. */
shmccl_status staging_open_unpinned(struct gpu_context *context, int numa_node);

/* Gives this rank's headers, counters and LL words their first values. */
void staging_reset(const struct gpu_context *context);

/* Warns if there is so little that large calls are slow. */
void staging_check_shortage(const struct gpu_context *context);
