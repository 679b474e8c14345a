/* Tells whether a communicator has failed, and finalizes, destroys, revokes or aborts it. */
#pragma once

#include "nccl/handle.h"

/* Revokes it if it has failed or has unfinished calls. The caller has a reference to a ready handle. */
void ending_revoke_if_busy(ncclComm_t comm);
