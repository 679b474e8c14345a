/* The two ways to measure the cell `links->current`. Both run inside isolate(). */
#pragma once

#include "tools/common/links/matrices.h"

shmccl_status cell_measure_on_gpus(struct link_matrices *links);
shmccl_status cell_measure_in_shared_memory(struct link_matrices *links);
