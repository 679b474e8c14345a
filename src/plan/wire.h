/* Which format SHMCCL_WIRE gives a call's slots. No timing has a say, so none changes a bit. */
#pragma once

#include "plan/fabric.h"
#include "plan/signature.h"

/* Up to here a call's time goes into trips rather than bytes. Losses and metrics so stay exact too. */
#define LARGEST_UNCODED_BYTES (256 * KIB)

/* Whether it is a sum of floats, which is all that a lossy wire rounds. */
bool wire_could_round(struct call_kind kind);

/* `bytes` is the larger buffer's, or 0 for a call that stays on P2P. `fabric` is NULL for host buffers. */
enum slot_format wire_choose(struct call_kind kind, uint64_t bytes, int size, const struct fabric *fabric,
                             const struct settings *settings);
