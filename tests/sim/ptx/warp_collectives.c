/* Shuffles, votes and warp barriers. Each lane records its input and waits until all live lanes in its member
 * mask have arrived with the same mask, possibly at another instruction. */
#include "trips.h"
#include "weak_memory.h"

enum {
    RESULT,
    PREDICATE,
    MEMBERS,
    VALUE,
    SOURCE_LANE,
    BOUNDS
};

/* What a shuffle finds in a lane that takes no part. */
static const uint32_t undefined_value = 0xdeadc0de;

static uint32_t shuffle(ptx_warp *warp, const ptx_instruction *instruction, uint32_t lane, uint32_t group)
{
    int self = (int)lane;
    int operand = (int)(ptx_cell(warp, instruction->operands[SOURCE_LANE], lane, false) & 31);
    uint64_t bounds = ptx_cell(warp, instruction->operands[BOUNDS], lane, false);
    int segment = (int)(bounds >> 8 & 31);
    int limit = (self & segment) | ((int)(bounds & 31) & ~segment);
    int source = (self & segment) | (operand & ~segment);
    if (instruction->variant == COLLECTIVE_SHUFFLE_UP)
        source = self - operand;
    else if (instruction->variant == COLLECTIVE_SHUFFLE_DOWN)
        source = self + operand;
    else if (instruction->variant == COLLECTIVE_SHUFFLE_BUTTERFLY)
        source = self ^ operand;

    bool is_in_range = instruction->variant == COLLECTIVE_SHUFFLE_UP ? source >= limit : source <= limit;
    ptx_set_cell(warp, instruction->operands[PREDICATE], lane, false, -(uint64_t)is_in_range);
    source = is_in_range ? source : self;
    return group >> source & 1 ? warp->inputs[source] : undefined_value;
}

static uint32_t lanes_with_input(const ptx_warp *warp, uint32_t value)
{
    uint32_t lanes = 0;
    for (int lane = 0; lane < WARP_SIZE; lane++)
        lanes |= warp->inputs[lane] == value ? ptx_lane_bit[lane] : 0;
    return lanes;
}

static uint32_t result_for(ptx_warp *warp, const ptx_instruction *instruction, uint32_t lane, uint32_t group)
{
    if (instruction->variant <= COLLECTIVE_SHUFFLE_INDEX)
        return shuffle(warp, instruction, lane, group);
    if (instruction->variant == COLLECTIVE_MATCH_ANY)
        return group & lanes_with_input(warp, warp->inputs[lane]);
    uint32_t ballot = group & ~lanes_with_input(warp, 0);
    if (instruction->variant == COLLECTIVE_BALLOT)
        return ballot;
    if (instruction->variant == COLLECTIVE_VOTE_ANY)
        return ballot != 0 ? UINT32_MAX : 0;
    return ballot == group || (instruction->variant == COLLECTIVE_VOTE_UNIFORM && ballot == 0) ? UINT32_MAX
                                                                                               : 0;
}

static void complete_group(ptx_warp *warp, uint32_t group)
{
    if (warp->block->trips)
        ptx_trips_synchronize(warp, &group, 1);
    for (uint32_t i = warp->path_count; i-- > 0;) {
        ptx_path path = warp->paths[i];
        uint32_t lanes = path.lanes & group;
        if (lanes == 0 || path.state != PATH_AT_COLLECTIVE)
            continue;
        const ptx_instruction *instruction = &warp->grid->code[path.position];
        if (instruction->variant == COLLECTIVE_SYNC) {
            warp->block->barriers_passed++;
            ptx_weak_synchronize_lanes(warp, lanes, group);
        } else {
            FOR_EACH_LANE (lane, lanes)
                ptx_set_cell(warp, instruction->operands[RESULT], lane, false,
                             result_for(warp, instruction, lane, group));
        }
        warp->paths[i].lanes &= ~lanes;
        if (warp->paths[i].lanes == 0)
            warp->paths[i] = warp->paths[--warp->path_count];
        ptx_warp_add_path(warp, path.position + 1, lanes, PATH_READY);
    }
}

void ptx_complete_collectives(ptx_warp *warp)
{
    uint32_t waiting = 0;
    for (uint32_t i = 0; i < warp->path_count; i++)
        if (warp->paths[i].state == PATH_AT_COLLECTIVE)
            waiting |= warp->paths[i].lanes;
    while (waiting != 0) {
        uint32_t members = warp->members[ptx_first_lane(waiting)];
        uint32_t group = 0;
        FOR_EACH_LANE (lane, waiting)
            group |= warp->members[lane] == members ? 1U << lane : 0;
        if (group == (members & warp->live_lanes))
            complete_group(warp, group);
        waiting &= ~group;
    }
}

void ptx_execute_collective(ptx_warp *warp, const ptx_instruction *instruction, uint32_t lanes)
{
    FOR_EACH_LANE (lane, lanes) {
        warp->inputs[lane] = (uint32_t)ptx_cell(warp, instruction->operands[VALUE], lane, false);
        warp->members[lane] = (uint32_t)ptx_cell(warp, instruction->operands[MEMBERS], lane, false);
        if (!(warp->members[lane] >> lane & 1))
            ptx_raise(warp, instruction, lane, PTX_FAULT_TRAP,
                      "the member mask %#x leaves out the lane itself", warp->members[lane]);
    }
    ptx_warp_add_path(warp, (uint32_t)(instruction - warp->grid->code), lanes, PATH_AT_COLLECTIVE);
    ptx_complete_collectives(warp);
}
