/* The rows of SHMCCL_REPORT's table: one for each lane, operation and range of sizes. For C and for kernels.
 */
#pragma once

#include "base/numbers.h"

/* The collectives, and then these. */
enum row_operation {
    OPERATION_ALL_TO_ALL_V = 9, /* its ranks have no size in common, so it has only range 0 */
    OPERATION_SEND,
    OPERATION_RECV,
    OPERATION_COUNT
};

#define SIZE_RANGES 5
#define LANE_ROWS (OPERATION_COUNT * SIZE_RANGES)

/* 16 KiB, 256 KiB, 4 MiB and 64 MiB. The last range has no limit. */
HOST_DEVICE uint64_t size_range_limit(int range)
{
    return 16 * KIB << 4 * range;
}

HOST_DEVICE int size_range_of(uint64_t bytes)
{
    int range = 0;
    while (range < SIZE_RANGES - 1 && bytes > size_range_limit(range))
        range++;
    return range;
}

/* Within a lane. */
HOST_DEVICE int message_row(bool is_send, uint64_t bytes)
{
    return (is_send ? OPERATION_SEND : OPERATION_RECV) * SIZE_RANGES + size_range_of(bytes);
}

/* What one call of one rank adds to a row of its lane. */
struct call_count {
    uint64_t bytes;
    uint32_t calls;
    uint32_t row;
};

HOST_DEVICE struct call_count message_count(bool is_send, uint64_t bytes)
{
    struct call_count count = {bytes, 1, (uint32_t)message_row(is_send, bytes)};
    return count;
}
