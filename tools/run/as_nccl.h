/* `shmccl run --as-nccl`. */
#pragma once

#include "base/error.h"

/* Makes the programs that this process starts take shmccl's libnccl.so.2, wherever theirs would have been. */
shmccl_status as_nccl_export(void);
