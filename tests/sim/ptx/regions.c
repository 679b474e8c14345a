#include "regions.h"

#include <inttypes.h>

static const char *const space_names[] = {"generic", "global", "shared", "local", "parameter"};

const ptx_range *ptx_resolve_range(ptx_grid *grid, uint64_t address)
{
    ptx_range range;
    if (address >= FIRST_WINDOW || !grid->launch.resolve(grid->launch.context, address, &range))
        return NULL;
    ptx_range *entry = &grid->ranges[grid->ranges_resolved++ % RANGE_CACHE_SIZE];
    *entry = range;
    return entry;
}

static ptx_range shared_range(const ptx_warp *warp, uint64_t address)
{
    uint64_t segment = (address - ptx_window(SPACE_SHARED)) >> SHARED_SEGMENT_BITS;
    ptx_range range = {.base = address >> SHARED_SEGMENT_BITS << SHARED_SEGMENT_BITS};
    const GArray *variables = warp->grid->kernel->program.shared_variables;
    if (segment == DYNAMIC_SHARED_SEGMENT) {
        range.size = warp->grid->launch.dynamic_shared_bytes;
        range.backing = warp->block->dynamic_shared_memory;
    } else if (segment - FIRST_STATIC_SEGMENT < variables->len) {
        ptx_shared_variable variable =
            g_array_index(variables, ptx_shared_variable, segment - FIRST_STATIC_SEGMENT);
        range.size = variable.size;
        range.backing = warp->block->shared_memory + variable.offset;
    }
    return range;
}

/* The range is empty if nothing lies there. */
static inline void find_region(const ptx_warp *warp, uint64_t address, ptx_region *region)
{
    ptx_grid *grid = warp->grid;
    region->space = ptx_space_of(address);
    region->lane_stride = 0;
    if (region->space == SPACE_GLOBAL) {
        const ptx_range *range = ptx_find_range(grid, address);
        region->range = range ? *range : (ptx_range){0};
    } else if (region->space == SPACE_SHARED) {
        region->range = shared_range(warp, address);
    } else if (region->space == SPACE_LOCAL) {
        region->range =
            (ptx_range){ptx_window(SPACE_LOCAL), grid->kernel->info.local_bytes, warp->local_memory, 0};
        region->lane_stride = grid->local_stride;
    } else {
        region->range = (ptx_range){ptx_window(SPACE_PARAMETER), grid->kernel->info.parameter_bytes,
                                    grid->parameters, PTX_MEMORY_READ_ONLY};
    }
}

static inline void check_access(ptx_warp *warp, const ptx_instruction *instruction, uint32_t lane,
                                const ptx_region *region, uint64_t address, unsigned bytes, bool writes)
{
    const ptx_range *range = &region->range;
    uint64_t offset = address - range->base;
    ptx_fault_kind kind = PTX_FAULT_ILLEGAL_ADDRESS;
    const char *problem = NULL;
    if (offset >= range->size)
        problem = "lies in no allocation or variable";
    else if (address & (bytes - 1))
        kind = PTX_FAULT_MISALIGNED, problem = "is not aligned to its size";
    else if (range->size - offset < bytes)
        problem = "runs past the end of its allocation or variable";
    else if (instruction->access.space != SPACE_GENERIC && instruction->access.space != region->space)
        problem = "is not in the instruction's state space";
    else if (writes && (range->flags & PTX_MEMORY_READ_ONLY))
        problem = "is to read-only memory";
    if (problem)
        ptx_raise(warp, instruction, lane, kind, "a %s of %u bytes at %s address 0x%" PRIx64 " %s",
                  writes ? "write" : "read", bytes, space_names[region->space],
                  address - ptx_window(region->space), problem);
}

void ptx_request_begin(ptx_request *request, const ptx_warp *warp, const ptx_instruction *instruction,
                       ptx_operand address, uint32_t lanes)
{
    const uint64_t *restrict bases = ptx_row(warp, address);
    uint64_t offset = instruction->immediate;
    for (int lane = 0; lane < WARP_SIZE; lane++)
        request->addresses[lane] = bases[lane] + offset;
    request->remaining = lanes;
}

/* The fast path for a full warp whose addresses are all equal or contiguous. Checking the first and last lane
 * then checks all. */
static bool is_regular(ptx_request *request, uint64_t bytes)
{
    const uint64_t *addresses = request->addresses;
    uint64_t step = addresses[1] - addresses[0];
    if ((step != 0 && step != bytes) || request->region.lane_stride != 0)
        return false;
    uint64_t mismatches = 0;
    uint64_t expected = addresses[0];
    for (int lane = 0; lane < WARP_SIZE; lane++, expected += step)
        mismatches |= addresses[lane] ^ expected;
    const ptx_range *range = &request->region.range;
    if (mismatches != 0 || addresses[WARP_SIZE - 1] + bytes > range->base + range->size)
        return false;
    request->is_uniform = step == 0;
    request->is_dense = step != 0;
    return true;
}

/* Keeps those lanes that are aligned and in the region of the lane at `address`. */
static void keep_lanes_in_region(ptx_request *request, uint64_t address, uint64_t bytes)
{
    uint64_t first = request->region.range.base;
    uint64_t last = first + request->region.range.size - bytes;
    uint64_t differences = 0;
    uint64_t outside = 0; /* in its sign bit */
    for (int lane = 0; lane < WARP_SIZE; lane++) {
        uint64_t is_active = -(uint64_t)((request->lanes & ptx_lane_bit[lane]) != 0);
        differences |= is_active & (request->addresses[lane] ^ address);
        outside |= is_active & ((request->addresses[lane] - first) | (last - request->addresses[lane]));
    }
    request->is_uniform = differences == 0 && request->region.lane_stride == 0;
    if (!(outside >> 63) && !(differences & (bytes - 1)))
        return;
    FOR_EACH_LANE (lane, request->lanes)
        if (request->addresses[lane] - first > last - first || request->addresses[lane] & (bytes - 1))
            request->lanes &= ~(1U << lane);
}

bool ptx_request_next(ptx_request *request, ptx_warp *warp, const ptx_instruction *instruction, bool writes)
{
    uint32_t lanes = request->remaining;
    if (lanes == 0)
        return false;
    uint32_t leader = ptx_first_lane(lanes);
    uint64_t address = request->addresses[leader];
    unsigned bytes = instruction->access.bytes * instruction->access.count;
    find_region(warp, address, &request->region);
    check_access(warp, instruction, leader, &request->region, address, bytes, writes);

    request->lanes = lanes;
    request->is_uniform = lanes == 1U << leader;
    request->is_dense = false;
    if (!request->is_uniform && !(lanes == UINT32_MAX && is_regular(request, bytes)))
        keep_lanes_in_region(request, address, bytes);
    request->remaining &= ~request->lanes;
    return true;
}

uint64_t ptx_peek(ptx_warp *warp, const ptx_instruction *instruction, uint32_t lane, uint64_t address,
                  unsigned bytes)
{
    ptx_region region;
    find_region(warp, address, &region);
    check_access(warp, instruction, lane, &region, address, bytes, false);
    return ptx_load_word(ptx_region_pointer(&region, address, lane), bytes);
}

ptx_bytes *ptx_traffic_of(ptx_grid *grid, const ptx_range *range)
{
    if (range->flags & PTX_MEMORY_HOST)
        return &grid->traffic.host;
    return range->flags & PTX_MEMORY_PEER ? &grid->traffic.peer : NULL;
}
