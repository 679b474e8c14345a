/* Measures link matrices in child processes, so that a link that hangs or crashes costs only its cells. */
#pragma once

#include "tools/common/links/matrices.h"

/* Fills in the pending cells. It fails only if the buffers cannot be set up; the cells so far remain. */
shmccl_status links_measure(struct link_matrices *links);
