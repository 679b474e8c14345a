/* Puts memory on a NUMA node. */
#pragma once

#include <shmccl/shmccl.h>

/*
 * Moves the whole pages within the range, with their contents, as far as the node has room. Pages that
 * another process has touched, or that are pinned, stay where they are. Containers often forbid it, which is
 * a failure.
 */
shmccl_status numa_move_to_node(void *start, size_t bytes, int node);
