/* Finds out whether all ranks described the same model. */
#pragma once

#include <shmccl/ddp.h>

/* Collective. All ranks get SHMCCL_ERR_MISMATCH, with the first difference, if any differs from the primary.
 */
shmccl_status compare_models(const shmccl_ddp_model *model);
