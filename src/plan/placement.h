/*
 * Where a slot lies on the host. A core that writes a cache line must first take it from the core that has
 * read it, and that costs as much as the read. So two ranks, whose slots each have one reader, write where
 * they have last read instead of into their own outboxes. docs/performance.md has the gain.
 *
 * The waits are those of walk.h. What they leave open is settled by the order of one rank's own moves, which
 * a CPU keeps and copy engines do not. The checker runs these placings too.
 */
#pragma once

#include "plan/signature.h"
#include "plan/walk.h"

enum placement {
    PLACEMENT_OUTBOX, /* in the writer's outbox, as on a GPU */
    PLACEMENT_SWAP,  /* both ranks write one slot a round: they trade a frame each time that it comes round */
    PLACEMENT_REPLY, /* a sum goes back over the piece that it was made from, and the next piece over the sum
                      */
};

/* A sum is collected two ticks after its piece was dealt, so the very next move deals into the same place. */
#define REPLY_FRAMES 3

/* Zero at first, and the same on both ranks. */
struct placement_state {
    enum placement placement; /* of the call in hand */
    unsigned traded;          /* a bit for each frame that the ranks have traded an odd number of times */
};

struct slot_place {
    int outbox;
    uint64_t offset;
};

static inline enum placement placement_of(union call_kind kind, int size)
{
    const struct collective_traits *traits = &collective_traits[kind.is.collective];
    bool has_common_length = !kind.is.is_uneven || kind.is.collective != COLLECTIVE_ALL_TO_ALL;
    if (size != 2 || kind.is.algorithm == ALGORITHM_RING || collective_has_root(kind.is.collective) ||
        !has_common_length)
        return PLACEMENT_OUTBOX;
    bool has_two_hops = kind.is.algorithm == ALGORITHM_DIRECT && traits->reduces && !traits->input.per_rank;
    return has_two_hops ? PLACEMENT_REPLY : PLACEMENT_SWAP;
}

/* Of the slot with this number that `writer` writes in the move's round. */
static inline struct slot_place place_slot(struct placement_state places, const struct walk *walk,
                                           const struct move *move, int writer, int slot,
                                           uint64_t frame_bytes)
{
    if (places.placement == PLACEMENT_SWAP) {
        uint64_t trades = (places.traded >> move->frame) + move->round / FRAME_COUNT;
        return (struct slot_place){writer ^ (int)(trades % 2), move->frame * frame_bytes};
    }
    if (places.placement == PLACEMENT_REPLY) {
        /* Slot j holds piece j, whether it is the other rank's share of it or the sum. */
        return (struct slot_place){slot, walk_frame(walk, move->round % REPLY_FRAMES) * frame_bytes};
    }
    return (struct slot_place){writer, walk_slot_offset(walk, move, slot, frame_bytes)};
}

/* At the end of a walk. After two rounds in each frame all are back with their owners. */
static inline void placement_advance(struct placement_state *places, const struct walk *walk)
{
    for (uint64_t round = 0;
         places->placement == PLACEMENT_SWAP && round < walk->rounds % ((uint64_t)2 * FRAME_COUNT); round++)
        places->traded ^= 1U << walk_frame(walk, round);
}
