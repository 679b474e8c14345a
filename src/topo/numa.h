/* Puts memory on a NUMA node. */
#pragma once

#include <shmccl/shmccl.h>

/*
 * Moves the whole pages within the range, with their contents, as far as the node has room. Pages that are
 * pinned, or that another process has touched, stay. It fails where a container forbids mbind.
 */
shmccl_status numa_move_to_node(void *start, size_t bytes, int node);
