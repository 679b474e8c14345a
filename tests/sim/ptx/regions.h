/* Finds and checks the memory that an instruction's addresses lie in. */
#pragma once

#include "machine.h"

enum {
    MEMORY_VISIBLE = PTX_MEMORY_HOST | PTX_MEMORY_PEER | PTX_MEMORY_SHARED,
    MEMORY_FAULTY_LINK = PTX_MEMORY_DROPS_WRITES | PTX_MEMORY_CORRUPTS_WRITES | PTX_MEMORY_READS_ONES,
};

typedef struct {
    ptx_range range;
    ptx_space space;
    uint32_t lane_stride; /* in local memory, where each lane has its own backing */
} ptx_region;

/* The lanes of one instruction, taken in groups that lie in one region. */
typedef struct {
    uint64_t addresses[WARP_SIZE];
    uint32_t remaining;
    uint32_t lanes;
    ptx_region region;
    bool is_uniform; /* all of `lanes` name the same bytes */
    bool is_dense;   /* all 32 lanes take part, each with the bytes after those of the lane before */
} ptx_request;

void ptx_request_begin(ptx_request *request, const ptx_warp *warp, const ptx_instruction *instruction,
                       ptx_operand address, uint32_t lanes);
/* Moves on to the next group, if there is one. Raises a fault for an illegal or misaligned address. */
bool ptx_request_next(ptx_request *request, ptx_warp *warp, const ptx_instruction *instruction, bool writes);

static inline char *ptx_region_pointer(const ptx_region *region, uint64_t address, uint32_t lane)
{
    return (char *)region->range.backing + (address - region->range.base) +
           (size_t)lane * region->lane_stride;
}

/* Calls the launch's resolver, and caches the range for this slice. */
const ptx_range *ptx_resolve_range(ptx_grid *grid, uint64_t address);

/* Returns NULL if nothing lies at that global address. The answer holds until the next call. */
static inline const ptx_range *ptx_find_range(ptx_grid *grid, uint64_t address)
{
    for (uint32_t i = 0; i < MIN(grid->ranges_resolved, RANGE_CACHE_SIZE); i++)
        if (address - grid->ranges[i].base < grid->ranges[i].size)
            return &grid->ranges[i];
    return ptx_resolve_range(grid, address);
}

/* Reads up to 8 bytes at a generic address on behalf of one lane, with the usual checks. */
uint64_t ptx_peek(ptx_warp *warp, const ptx_instruction *instruction, uint32_t lane, uint64_t address,
                  unsigned bytes);

/* Returns NULL for memory whose traffic is not counted. */
ptx_bytes *ptx_traffic_of(ptx_grid *grid, const ptx_range *range);

/* Atomic accesses of 1, 2, 4 or 8 aligned bytes, ordered towards other threads of the CPU. */
static inline uint64_t ptx_load_word(const void *pointer, unsigned bytes)
{
    if (bytes == 8)
        return __atomic_load_n((const uint64_t *)pointer, __ATOMIC_ACQUIRE);
    if (bytes == 4)
        return __atomic_load_n((const uint32_t *)pointer, __ATOMIC_ACQUIRE);
    if (bytes == 2)
        return __atomic_load_n((const uint16_t *)pointer, __ATOMIC_ACQUIRE);
    return __atomic_load_n((const uint8_t *)pointer, __ATOMIC_ACQUIRE);
}

static inline void ptx_store_word(void *pointer, unsigned bytes, uint64_t value)
{
    if (bytes == 8)
        __atomic_store_n((uint64_t *)pointer, value, __ATOMIC_RELEASE);
    else if (bytes == 4)
        __atomic_store_n((uint32_t *)pointer, (uint32_t)value, __ATOMIC_RELEASE);
    else if (bytes == 2)
        __atomic_store_n((uint16_t *)pointer, (uint16_t)value, __ATOMIC_RELEASE);
    else
        __atomic_store_n((uint8_t *)pointer, (uint8_t)value, __ATOMIC_RELEASE);
}
