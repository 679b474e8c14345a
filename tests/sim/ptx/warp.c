/* Runs the paths of one warp. The ready path at the lowest instruction goes first, which
 * makes paths reconverge. */
#include "trips.h"

/* After this many instructions, a path yields to the other paths of its warp. */
enum {
    LONGEST_DIVERGENCE = 20000
};

void ptx_warp_add_path(ptx_warp *warp, uint32_t position, uint32_t lanes, uint32_t state)
{
    for (uint32_t i = 0; i < warp->path_count; i++) {
        if (warp->paths[i].position == position && warp->paths[i].state == state) {
            warp->paths[i].lanes |= lanes;
            return;
        }
    }
    warp->paths[warp->path_count++] = (ptx_path){position, lanes, state};
}

bool ptx_warp_wake(ptx_warp *warp, ptx_path_state state)
{
    bool found = false;
    for (uint32_t i = 0; i < warp->path_count; i++) {
        if (warp->paths[i].state == state) {
            warp->paths[i].state = PATH_READY;
            found = true;
        }
    }
    return found;
}

/* Removes and returns the ready lanes at the lowest instruction. `next_ready` gets the position of the
 * next ready path. */
static ptx_path take_lowest_path(ptx_warp *warp, uint32_t *next_ready)
{
    ptx_path lowest = {.position = UINT32_MAX};
    for (uint32_t i = 0; i < warp->path_count; i++)
        if (warp->paths[i].state == PATH_READY)
            lowest.position = MIN(lowest.position, warp->paths[i].position);
    *next_ready = UINT32_MAX;
    for (uint32_t i = warp->path_count; i-- > 0;) {
        ptx_path *path = &warp->paths[i];
        if (path->state == PATH_READY && path->position == lowest.position) {
            lowest.lanes |= path->lanes;
            *path = warp->paths[--warp->path_count];
        } else if (path->state == PATH_READY) {
            *next_ready = MIN(*next_ready, path->position);
        }
    }
    return lowest;
}

/* A pause at a store would let the warp's other paths go first, and so change its count of trips. */
static void pause_other_paths(ptx_warp *warp)
{
    for (uint32_t i = 0; i < warp->path_count; i++)
        if (warp->paths[i].state == PATH_READY)
            warp->paths[i].state = PATH_ASLEEP;
}

/* Runs until the path splits, waits, ends, reaches `stop` or has used the budget. Returns what it used. */
static uint32_t run_path(ptx_warp *warp, ptx_path path, uint32_t stop, uint32_t budget)
{
    const ptx_instruction *code = warp->grid->code;
    const bool counts_trips = warp->block->trips != NULL;
    uint32_t used = 0;
    for (; used < budget && path.position < stop && path.state == PATH_READY; used++) {
        const ptx_instruction *instruction = &code[path.position++];
        if (counts_trips)
            ptx_trips_issue(warp, instruction, path.lanes);
        if (instruction->flow == FLOW_NEXT) {
            instruction->execute(warp, instruction, path.lanes);
        } else if (instruction->flow == FLOW_BRANCH) {
            uint32_t truth = instruction->operands[0] ? ptx_true_lanes(warp, instruction->operands[0]) : 0;
            uint32_t taken = path.lanes & (instruction->variant ? ~truth : truth);
            if (taken == path.lanes) {
                path.position = (uint32_t)instruction->immediate;
            } else if (taken != 0) {
                ptx_warp_add_path(warp, (uint32_t)instruction->immediate, taken, PATH_READY);
                path.lanes &= ~taken;
                stop = MIN(stop, (uint32_t)instruction->immediate);
            }
        } else if (instruction->flow == FLOW_MAY_SLEEP) {
            instruction->execute(warp, instruction, path.lanes);
            if (warp->should_sleep) {
                warp->should_sleep = false;
                warp->failed_polls = 0;
                path.state = PATH_ASLEEP;
                if (counts_trips && instruction->execute == ptx_execute_store)
                    pause_other_paths(warp);
            }
        } else {
            instruction->execute(warp, instruction, path.lanes);
            return used + 1;
        }
    }
    if (path.state == PATH_READY && warp->diverged_for > LONGEST_DIVERGENCE) {
        path.state = PATH_DEFERRED;
        warp->diverged_for = 0;
    }
    ptx_warp_add_path(warp, path.position, path.lanes, path.state);
    return used;
}

uint32_t ptx_warp_run(ptx_warp *warp, uint32_t budget)
{
    uint32_t used = 0;
    while (used < budget) {
        uint32_t next_ready;
        ptx_path path = take_lowest_path(warp, &next_ready);
        if (path.lanes == 0) {
            if (!ptx_warp_wake(warp, PATH_DEFERRED))
                break;
            continue;
        }
        if (warp->path_count == 0)
            warp->diverged_for = 0;
        bool keeps_others_waiting = warp->path_count > 0;
        uint32_t spent = run_path(warp, path, next_ready, budget - used);
        warp->diverged_for += keeps_others_waiting ? spent : 0;
        used += spent;
    }
    return used;
}
