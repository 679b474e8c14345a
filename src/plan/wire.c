#include "plan/wire.h"

#include "plan/chunking.h"

bool wire_could_round(struct call_kind kind)
{
    return collective_traits[kind.collective].reduces &&
           (kind.op == SHMCCL_SUM || kind.op == SHMCCL_AVG || kind.op == OP_SCALED_SUM) &&
           (kind.dtype == SHMCCL_FLOAT32 || kind.dtype == SHMCCL_FLOAT16 || kind.dtype == SHMCCL_BFLOAT16);
}

/*
 * On the host and on the staged route no link carries the slots, so the lossless format would only cost time.
 * Kernels write and read its spill in mapped memory on every route, so that must be proven.
 */
static bool may_be_lossless(int size, const struct fabric *fabric, const struct settings *settings)
{
    if (!fabric || fabric->is_staged || fabric_has_dropped(fabric, ROUTE_MAPPED) ||
        fabric_has_dropped(fabric, ROUTE_MIXED))
        return false;
    return fabric_frame_bytes(fabric, size, settings) >= LEAST_LOSSLESS_ROOM * MOST_STEPS((size_t)size);
}

enum slot_format wire_choose(struct call_kind kind, uint64_t bytes, int size, const struct fabric *fabric,
                             const struct settings *settings)
{
    enum slot_format wire = bytes > LARGEST_UNCODED_BYTES && size > 1 ? settings->wire : FORMAT_EXACT;
    if (format_is_lossy(wire) && wire_could_round(kind))
        return wire;
    if (settings->narrows_float32 && kind.dtype == SHMCCL_FLOAT32 && wire_could_round(kind))
        return FORMAT_BFLOAT16;
    bool is_lossless =
        wire != FORMAT_EXACT && kind.dtype == SHMCCL_BFLOAT16 && may_be_lossless(size, fabric, settings);
    return is_lossless ? FORMAT_LOSSLESS : FORMAT_EXACT;
}
