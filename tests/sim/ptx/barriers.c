/* Block barriers. A warp has arrived once all of its live lanes have, and threads that have ended are not
 * waited for. */
#include "trips.h"
#include "weak_memory.h"

typedef struct {
    uint32_t threads, votes;
} barrier_count;

static void release_warp(ptx_warp *warp, uint32_t number, barrier_count count)
{
    bool has_waited = false;
    for (uint32_t i = 0; i < warp->path_count; i++) {
        ptx_path *path = &warp->paths[i];
        if (path->state != PATH_AT_BARRIER + number)
            continue;
        const ptx_instruction *instruction = &warp->grid->code[path->position++];
        bool holds = instruction->variant == BARRIER_ALL ? count.votes == count.threads : count.votes > 0;
        uint32_t result = instruction->variant == BARRIER_COUNT_TRUE ? count.votes : -(uint32_t)holds;
        ptx_broadcast(warp, instruction->operands[0], path->lanes, false, result);
        path->state = PATH_READY;
        has_waited = true;
    }
    if (has_waited)
        ptx_weak_leave_barrier(warp, number);
}

/* Releases the barrier if it is now complete. Called whenever lanes of the warp have arrived or exited. */
static void update_barrier(ptx_warp *warp, uint32_t number)
{
    ptx_block *block = warp->block;
    ptx_barrier *barrier = &block->barriers[number];
    if (barrier->arrived[warp->index] != 0 && (warp->live_lanes & ~barrier->arrived[warp->index]) == 0)
        barrier->complete_warps |= 1U << warp->index;
    uint32_t warps = barrier->complete_warps;
    bool is_complete = barrier->expected_warps
                           ? (uint32_t)__builtin_popcount(warps) >= barrier->expected_warps
                           : (block->live_warps & ~warps) == 0;
    if (warps == 0 || !is_complete)
        return;

    if (block->trips)
        ptx_trips_synchronize(block->warps, barrier->arrived, warp->grid->warp_count);
    barrier_count count = {0};
    FOR_EACH_LANE (index, warps) {
        count.threads += (uint32_t)__builtin_popcount(barrier->arrived[index]);
        count.votes += (uint32_t)__builtin_popcount(barrier->votes[index]);
        barrier->arrived[index] = barrier->votes[index] = 0;
    }
    barrier->complete_warps = 0;
    block->barriers_passed++;
    FOR_EACH_LANE (index, warps)
        release_warp(&block->warps[index], number, count);
}

void ptx_execute_barrier(ptx_warp *warp, const ptx_instruction *instruction, uint32_t lanes)
{
    uint32_t first = ptx_first_lane(lanes);
    uint32_t number = (uint32_t)ptx_cell(warp, instruction->operands[1], first, false);
    uint32_t threads = (uint32_t)ptx_cell(warp, instruction->operands[2], first, false);
    if (number >= BARRIER_COUNT || threads % WARP_SIZE != 0)
        ptx_raise(warp, instruction, first, PTX_FAULT_TRAP, "there is no barrier %u for %u threads", number,
                  threads);

    ptx_barrier *barrier = &warp->block->barriers[number];
    barrier->expected_warps = threads / WARP_SIZE;
    barrier->arrived[warp->index] |= lanes;
    barrier->votes[warp->index] |= lanes & ptx_true_lanes(warp, instruction->operands[3]);
    uint32_t position = (uint32_t)(instruction - warp->grid->code);
    if (instruction->variant == BARRIER_ARRIVE)
        ptx_warp_add_path(warp, position + 1, lanes, PATH_READY);
    else
        ptx_warp_add_path(warp, position, lanes, PATH_AT_BARRIER + number);
    ptx_weak_reach_barrier(warp, number);
    update_barrier(warp, number);
}

void ptx_execute_exit(ptx_warp *warp, const ptx_instruction *instruction, uint32_t lanes)
{
    (void)instruction;
    warp->live_lanes &= ~lanes;
    if (warp->live_lanes == 0)
        warp->block->live_warps &= ~(1U << warp->index);
    warp->grid->epoch++;
    ptx_complete_collectives(warp);
    for (uint32_t number = 0; number < BARRIER_COUNT; number++)
        update_barrier(warp, number);
}
