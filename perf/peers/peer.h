/* A peer's program is `shmccl bench` with another library in the loop. Each file here defines one. */
#pragma once

#include "tools/common/loop/session.h"

extern const struct library peer_library;

/* Whether the variable PEER_VARIANT asks for this one among the library's ways to do the same thing. */
bool peer_is_variant(const char *name);
/* Fails, since the library cannot run the operation. */
shmccl_status peer_refuse(const struct operation *operation);
