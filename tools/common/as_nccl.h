/* Puts shmccl's libnccl.so.2 in the place of NCCL, for `shmccl exec` and `shmccl run --as-nccl`. */
#pragma once

#include "base/error.h"

#include <limits.h>

shmccl_status as_nccl_find(char library[PATH_MAX]);

/* Makes the programs that this process starts take that library, wherever theirs would have been. */
shmccl_status as_nccl_export(const char *library);
