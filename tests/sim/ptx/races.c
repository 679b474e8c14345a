#include "races.h"

enum {
    NOBODY = MAX_WARPS * WARP_SIZE,
    SEVERAL
};

/* Shadow state for one byte of shared memory: which threads have accessed it since the last barrier. */
struct ptx_shadow_byte {
    uint32_t barrier; /* how many the block had passed, plus one */
    uint16_t writer, reader;
};

static ptx_shadow_byte *shadow_at(ptx_warp *warp, const char *place)
{
    ptx_block *block = warp->block;
    size_t static_bytes = block->dynamic_shared_memory - block->shared_memory;
    if (!block->shadow_bytes)
        block->shadow_bytes = g_new0(ptx_shadow_byte, static_bytes + warp->grid->launch.dynamic_shared_bytes);
    return &block->shadow_bytes[place - block->shared_memory];
}

/* Records an access by `thread`, which may be SEVERAL. Returns whether it conflicts with another thread's. */
static bool conflicts(ptx_shadow_byte *shadow, uint32_t barrier, uint16_t thread, bool writes)
{
    if (shadow->barrier != barrier)
        *shadow = (ptx_shadow_byte){barrier, NOBODY, NOBODY};
    bool has_other_writer = shadow->writer != NOBODY && shadow->writer != thread;
    bool has_other_reader = shadow->reader != NOBODY && shadow->reader != thread;
    if (writes)
        shadow->writer = thread;
    else
        shadow->reader = has_other_reader ? SEVERAL : thread;
    return has_other_writer || (writes && has_other_reader);
}

void ptx_races_check(ptx_warp *warp, const ptx_instruction *instruction, const ptx_request *request,
                     bool writes)
{
    uint32_t leader = 1U << ptx_first_lane(request->lanes);
    bool is_broadcast = request->is_uniform && request->lanes != leader && !writes;
    FOR_EACH_LANE (lane, is_broadcast ? leader : request->lanes) {
        uint16_t thread = is_broadcast ? SEVERAL : (uint16_t)(warp->index * WARP_SIZE + lane);
        ptx_shadow_byte *shadow =
            shadow_at(warp, ptx_region_pointer(&request->region, request->addresses[lane], 0));
        for (int at = 0; at < instruction->access.bytes * instruction->access.count; at++)
            if (conflicts(&shadow[at], warp->block->barriers_passed + 1, thread, writes))
                ptx_raise(warp, instruction, lane, PTX_FAULT_RACE,
                          "another thread has %s this shared memory since the last barrier",
                          writes ? "used" : "written");
    }
}
