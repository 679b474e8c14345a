/* NVTX ranges, in the domain "shmccl", which Nsight shows on the calling thread's row. They nest. */
#pragma once

#include <stdbool.h>

/* Whether a profiler listens. That never changes within a process. */
bool nvtx_is_active(void);

void nvtx_push(const char *name);
void nvtx_pop(void);
