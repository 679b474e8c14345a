/* `shmccl run --as-nccl`. */
#ifndef SHMCCL_CLI_RUN_AS_NCCL_H
#define SHMCCL_CLI_RUN_AS_NCCL_H

#include "base/error.h"

/* Makes the programs that this process starts take shmccl's libnccl.so.2, wherever theirs would have been. */
shmccl_status as_nccl_export(void);

#endif
