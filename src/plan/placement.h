/*
 * Which outbox, and which frame of it, holds a slot. A core that writes a cache line must first take it from
 * the core that has read it, and that costs as much as the read. So two host ranks, whose slots each have one
 * reader, write where they have last read instead of into their own outboxes.
 *
 * The waits stay those of walk.h. The hazards that they leave open are closed by the order of one rank's own
 * moves, which a CPU keeps and copy engines do not. The checker runs these placements too.
 */
#pragma once

#include "plan/walk.h"

/* A sum is fetched two ticks after its chunk was sent, so the very next move sends into the same place. */
#define REPLY_FRAMES 3

/* Zero at first, and the same on both ranks. */
struct placement_state {
    enum placement placement; /* of the current call */
    unsigned traded;          /* a bit for each frame that the ranks have traded an odd number of times */
};

struct slot_position {
    int outbox;
    uint32_t frame;
    int slot;
};

/* On the host. Ranks that do not know each other's lengths cannot tell which frames were traded. */
HOST_DEVICE enum placement placement_for(const struct schedule *schedule, bool has_common_length)
{
    return schedule->size == 2 && has_common_length ? (enum placement)schedule->two_rank_placement
                                                    : PLACEMENT_OUTBOX;
}

/* Of the slot with this index that `writer` writes in the move's round. */
HOST_DEVICE struct slot_position placement_find(struct placement_state state, const struct walk *walk,
                                                const struct move *move, int writer, int slot)
{
    struct slot_position position = {writer, move->frame, slot};
    if (state.placement == PLACEMENT_SWAP) {
        position.outbox ^= (int)(((state.traded >> move->frame) + move->round / FRAME_COUNT) % 2);
        position.slot = 0;
    } else if (state.placement == PLACEMENT_REPLY) {
        /* Outbox j holds shard j, whether it is the other rank's part of it or the sum. */
        position.outbox = slot;
        position.frame = walk_frame(walk, move->round % REPLY_FRAMES);
        position.slot = 0;
    }
    return position;
}

/* At the end of a walk. After two rounds in each frame, all frames are back with their owners. */
HOST_DEVICE void placement_advance(struct placement_state *state, const struct walk *walk)
{
    uint64_t rounds = state->placement == PLACEMENT_SWAP ? walk->rounds % ((uint64_t)2 * FRAME_COUNT) : 0;
    for (uint64_t round = 0; round < rounds; round++)
        state->traded ^= 1U << walk_frame(walk, round);
}
