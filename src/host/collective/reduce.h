/* A reduction within a call. */
#pragma once

#include "host/collective/executor.h"

/* `writers` are the ranks of the sources. A peer's header precedes its data, so its factor is there. */
static inline void host_combine(const struct host *host, const struct call *call, uint64_t writers,
                                size_t bytes, struct reduction *reduction)
{
    union call_kind kind = call->signature.kind;
    union factor factors[SHMCCL_MAX_RANKS];
    for (int index = 0; kind.is.op == OP_SCALED_SUM && writers; writers &= writers - 1)
        factors[index++].bits = word_load(&host_header(host, __builtin_ctzll(writers))->factor);
    reduction->factors = factors;
    reduction->count = bytes >> __builtin_ctzll(dtype_size(kind.is.dtype));
    reduce_run(host->reduce_table, kind.is.dtype, kind.is.op, reduction);
    reduction->factors = NULL;
}
