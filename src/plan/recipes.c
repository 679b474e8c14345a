#include "plan/recipes.h"

static void add_copy(struct draft *draft, int lag, struct operand source, struct operand slot,
                     struct operand output)
{
    draft_step(draft, lag, source.kind == OPERAND_INPUT ? source : output);
    draft_read(draft, source);
    draft_write(draft, slot, output);
}

/* Reduces one shard of all ranks: this rank's from its input, and a peer's from the slot of that index. */
static void add_reduction(struct draft *draft, int shard, struct operand slot, struct operand output)
{
    struct step *step = draft_step(draft, 1, INPUT(shard));
    step->reduces = step->finishes = true;
    for (int rank = 0; rank < draft->size; rank++)
        draft_read(draft, rank == draft->rank ? INPUT(shard) : PEER_SLOT(rank, shard));
    draft_write(draft, slot, output);
}

/* Peers are visited starting from the next rank, so that they do not all turn to the same one at once. */
static int peer_at(const struct draft *draft, int distance)
{
    return (draft->rank + distance + draft->size) % draft->size;
}

/* Slot j gets the shard for rank j. */
static void add_scatter(struct draft *draft)
{
    for (int distance = 1; distance < draft->size; distance++)
        add_copy(draft, 0, INPUT(peer_at(draft, distance)), OWN_SLOT(peer_at(draft, distance)), NO_OPERAND);
}

#define SLOT_OF_WRITER (-1) /* rank j wrote its slot j */

/* Shard j comes from rank j. */
static void add_gather(struct draft *draft, int lag, int slot)
{
    for (int distance = 1; distance < draft->size; distance++) {
        int writer = peer_at(draft, -distance);
        add_copy(draft, lag, PEER_SLOT(writer, slot == SLOT_OF_WRITER ? writer : slot), NO_OPERAND,
                 OUTPUT(writer));
    }
}

static bool is_root(const struct draft *draft)
{
    return draft->rank == draft->root;
}

/* ---- oneshot: all write, all read ---- */

static void oneshot_all_reduce(struct draft *draft)
{
    add_copy(draft, 0, INPUT(0), OWN_SLOT(0), NO_OPERAND);
    add_reduction(draft, 0, NO_OPERAND, OUTPUT(0));
}

static void oneshot_reduce(struct draft *draft)
{
    if (is_root(draft))
        add_reduction(draft, 0, NO_OPERAND, OUTPUT(0));
    else
        add_copy(draft, 0, INPUT(0), OWN_SLOT(0), NO_OPERAND);
}

/* ---- direct: each byte is written once, and read by whoever needs it ---- */

static void direct_all_reduce(struct draft *draft)
{
    add_scatter(draft);
    add_reduction(draft, draft->rank, OWN_SLOT(draft->rank), OUTPUT(draft->rank));
    add_gather(draft, 2, SLOT_OF_WRITER);
}

static void direct_reduce(struct draft *draft)
{
    add_scatter(draft);
    add_reduction(draft, draft->rank, OWN_SLOT(draft->rank),
                  is_root(draft) ? OUTPUT(draft->rank) : NO_OPERAND);
    if (is_root(draft))
        add_gather(draft, 2, SLOT_OF_WRITER);
}

static void direct_reduce_scatter(struct draft *draft)
{
    add_scatter(draft);
    add_reduction(draft, draft->rank, NO_OPERAND, OUTPUT(draft->rank));
}

static void direct_broadcast(struct draft *draft)
{
    if (is_root(draft))
        add_copy(draft, 0, INPUT(0), OWN_SLOT(0), OUTPUT(0));
    else
        add_copy(draft, 0, PEER_SLOT(draft->root, 0), NO_OPERAND, OUTPUT(0));
}

static void direct_all_gather(struct draft *draft)
{
    add_copy(draft, 0, INPUT(draft->rank), OWN_SLOT(0), OUTPUT(draft->rank));
    add_gather(draft, 1, 0);
}

static void direct_gather(struct draft *draft)
{
    add_copy(draft, 0, INPUT(draft->rank), OWN_SLOT(0), is_root(draft) ? OUTPUT(draft->rank) : NO_OPERAND);
    if (is_root(draft))
        add_gather(draft, 0, 0);
}

static void direct_scatter(struct draft *draft)
{
    if (is_root(draft))
        add_scatter(draft);
    add_copy(draft, 0, is_root(draft) ? INPUT(draft->rank) : PEER_SLOT(draft->root, draft->rank), NO_OPERAND,
             OUTPUT(draft->rank));
}

static void direct_all_to_all(struct draft *draft)
{
    add_scatter(draft);
    add_copy(draft, 0, INPUT(draft->rank), NO_OPERAND, OUTPUT(draft->rank));
    add_gather(draft, 1, draft->rank);
}

/* ---- ring: neighbour to neighbour ---- */

static int ring_place(const struct draft *draft)
{
    int place = 0;
    while (draft->ring[place] != draft->rank)
        place++;
    return place;
}

/* The rank that comes `hops` before this one in the ring. */
static int ring_before(const struct draft *draft, int hops)
{
    return draft->ring[(ring_place(draft) + 2 * draft->size - hops) % draft->size];
}

/*
 * A shard starts at the rank after its owner. At hop size - 1 it reaches its owner and is complete, and by
 * hop 2 size - 2 every rank has a copy. Reduce-scatter is the first part of that, and all-gather the second.
 */
static void add_ring_hops(struct draft *draft, int first_hop, int last_hop, bool reduces)
{
    int owner_hop = draft->size - 1;
    for (int hop = first_hop; hop <= last_hop; hop++) {
        int shard = ring_before(draft, hop + 1);
        int slot = hop - first_hop;
        struct step *step = draft_step(draft, slot, hop <= owner_hop ? INPUT(shard) : OUTPUT(shard));
        if (hop > first_hop)
            draft_read(draft, PEER_SLOT(ring_before(draft, 1), slot - 1));
        if (hop <= owner_hop)
            draft_read(draft, INPUT(shard));
        draft_write(draft, OWN_SLOT(slot), hop >= owner_hop ? OUTPUT(shard) : NO_OPERAND);
        step->finishes = reduces && hop == owner_hop;
        step->reduces = step->finishes || step->source_count > 1;
    }
}

static void ring_all_reduce(struct draft *draft)
{
    add_ring_hops(draft, 0, 2 * draft->size - 2, true);
}

static void ring_reduce_scatter(struct draft *draft)
{
    add_ring_hops(draft, 0, draft->size - 1, true);
}

static void ring_all_gather(struct draft *draft)
{
    add_ring_hops(draft, draft->size - 1, 2 * draft->size - 2, false);
}

/* A chain that starts at the root. */
static void ring_broadcast(struct draft *draft)
{
    add_copy(draft, 0, is_root(draft) ? INPUT(0) : PEER_SLOT(ring_before(draft, 1), 0), OWN_SLOT(0),
             OUTPUT(0));
}

/* A chain that ends at the root. */
static void ring_reduce(struct draft *draft)
{
    struct step *step = draft_step(draft, 0, INPUT(0));
    if (ring_before(draft, 1) != draft->root)
        draft_read(draft, PEER_SLOT(ring_before(draft, 1), 0));
    draft_read(draft, INPUT(0));
    draft_write(draft, OWN_SLOT(0), is_root(draft) ? OUTPUT(0) : NO_OPERAND);
    step->finishes = is_root(draft);
    step->reduces = step->finishes || step->source_count > 1;
}

/*
 * ---- pairs and relay: for GPUs that have a fast link in pairs ----
 *
 * A rank's partner is the other of its pair. Its counterparts have the same side of the other pairs, and it
 * fetches their results for its partner too.
 */

/* The rank that lies `pairs` pairs on, on this rank's side or else on its partner's. */
static int pair_member(const struct draft *draft, int pairs, bool is_own_side)
{
    return draft->ring[((ring_place(draft) ^ !is_own_side) + 2 * pairs) % draft->size];
}

static void add_gather_through_partner(struct draft *draft, int lag)
{
    int partner = pair_member(draft, 0, false);
    for (int pairs = 1; pairs < draft->size / 2; pairs++) {
        int shard = pair_member(draft, pairs, true);
        add_copy(draft, lag, PEER_SLOT(shard, shard), OWN_SLOT(draft->size + pairs - 1), OUTPUT(shard));
    }
    for (int pairs = 0; pairs < draft->size / 2; pairs++)
        add_copy(draft, lag + 1, PEER_SLOT(partner, pairs ? draft->size + pairs - 1 : partner), NO_OPERAND,
                 OUTPUT(pair_member(draft, pairs, false)));
}

/* Only the sum of a pair leaves it. */
static void pairs_all_reduce(struct draft *draft)
{
    int partner = pair_member(draft, 0, false);
    for (int pairs = 0; pairs < draft->size / 2; pairs++) {
        int shard = pair_member(draft, pairs, false);
        add_copy(draft, 0, INPUT(shard), OWN_SLOT(shard), NO_OPERAND);
    }
    for (int pairs = draft->size / 2 - 1; pairs >= 0; pairs--) {
        int shard = pair_member(draft, pairs, true);
        struct step *step = draft_step(draft, pairs ? 1 : 2, INPUT(shard));
        step->reduces = true;
        step->finishes = pairs == 0;
        draft_read(draft, INPUT(shard));
        draft_read(draft, PEER_SLOT(partner, shard));
        for (int other = 1; step->finishes && other < draft->size / 2; other++)
            draft_read(draft, PEER_SLOT(pair_member(draft, other, true), shard));
        draft_write(draft, OWN_SLOT(shard), step->finishes ? OUTPUT(shard) : NO_OPERAND);
    }
    add_gather_through_partner(draft, 3);
}

/* It reduces as direct does, and so gives the same bits. */
static void relay_all_reduce(struct draft *draft)
{
    add_scatter(draft);
    add_reduction(draft, draft->rank, OWN_SLOT(draft->rank), OUTPUT(draft->rank));
    add_gather_through_partner(draft, 2);
}

/* ---- cpu: a GPU uploads each byte once and downloads it once ---- */

static void cpu_all_reduce(struct draft *draft)
{
    if (draft->rank >= draft->size) {
        add_reduction(draft, draft->rank - draft->size, OWN_SLOT(0), NO_OPERAND);
        return;
    }
    add_copy(draft, 0, INPUT(draft->rank), OWN_SLOT(draft->rank), NO_OPERAND);
    add_scatter(draft);
    for (int distance = 0; distance < draft->size; distance++) {
        int shard = peer_at(draft, -distance);
        add_copy(draft, 2, PEER_SLOT(draft->size + shard, 0), NO_OPERAND, OUTPUT(shard));
    }
}

#define SWAP .two_rank_placement = PLACEMENT_SWAP
#define SPLITS .splits_buffer = true
#define RING_COPY .uses_neighbours_only = true
#define RING_SUM RING_COPY, .forms_partial_sums = true

/* clang-format off */
#define ONE_SHARD {0, 1}
#define PEERS_SHARDS {2, -1}
#define ALL_SHARDS {2, 0}
/* clang-format on */

const struct recipe *recipe_find(enum collective collective, enum algorithm algorithm, int size)
{
    static const struct recipe recipes[COLLECTIVE_COUNT][ALGORITHM_COUNT] = {
        [COLLECTIVE_ALL_REDUCE][ALGORITHM_RING] = {ring_all_reduce, SPLITS, RING_SUM},
        [COLLECTIVE_ALL_REDUCE][ALGORITHM_DIRECT] = {direct_all_reduce, SPLITS,
                                                     .two_rank_placement = PLACEMENT_REPLY,
                                                     .traffic = {ALL_SHARDS, {4, -2}, 2}},
        [COLLECTIVE_ALL_REDUCE][ALGORITHM_ONESHOT] = {oneshot_all_reduce, SWAP,
                                                      .traffic = {ONE_SHARD, PEERS_SHARDS, 1}},
        [COLLECTIVE_ALL_REDUCE][ALGORITHM_CPU] = {cpu_all_reduce, SPLITS, .has_reducers = true,
                                                  .traffic = {ALL_SHARDS, ALL_SHARDS, 2}},
        [COLLECTIVE_ALL_REDUCE][ALGORITHM_PAIRS] = {pairs_all_reduce, SPLITS, .forms_partial_sums = true,
                                                    .uses_pairs = true},
        [COLLECTIVE_ALL_REDUCE][ALGORITHM_RELAY] = {relay_all_reduce, SPLITS, .uses_pairs = true,
                                                    .traffic = {PEERS_SHARDS, {3, -3}, 3}},
        [COLLECTIVE_REDUCE][ALGORITHM_RING] = {ring_reduce, RING_SUM},
        [COLLECTIVE_REDUCE][ALGORITHM_DIRECT] = {direct_reduce, SPLITS, .traffic = {ALL_SHARDS, {4, -2}, 2}},
        [COLLECTIVE_REDUCE][ALGORITHM_ONESHOT] = {oneshot_reduce, .traffic = {ONE_SHARD, PEERS_SHARDS, 1}},
        [COLLECTIVE_BROADCAST][ALGORITHM_RING] = {ring_broadcast, RING_COPY},
        [COLLECTIVE_BROADCAST][ALGORITHM_DIRECT] = {direct_broadcast, .traffic = {ONE_SHARD, ONE_SHARD, 1}},
        [COLLECTIVE_ALL_GATHER][ALGORITHM_RING] = {ring_all_gather, RING_COPY},
        [COLLECTIVE_ALL_GATHER][ALGORITHM_DIRECT] = {direct_all_gather, SWAP,
                                                     .traffic = {ONE_SHARD, PEERS_SHARDS, 1}},
        [COLLECTIVE_REDUCE_SCATTER][ALGORITHM_RING] = {ring_reduce_scatter, RING_SUM},
        [COLLECTIVE_REDUCE_SCATTER][ALGORITHM_DIRECT] = {direct_reduce_scatter, SWAP,
                                                         .traffic = {PEERS_SHARDS, PEERS_SHARDS, 1}},
        [COLLECTIVE_GATHER][ALGORITHM_DIRECT] = {direct_gather, .traffic = {ONE_SHARD, PEERS_SHARDS, 1}},
        [COLLECTIVE_SCATTER][ALGORITHM_DIRECT] = {direct_scatter, .traffic = {PEERS_SHARDS, ONE_SHARD, 1}},
        [COLLECTIVE_ALL_TO_ALL][ALGORITHM_DIRECT] = {direct_all_to_all, SWAP,
                                                     .traffic = {PEERS_SHARDS, PEERS_SHARDS, 1}},
    };
    const struct recipe *recipe = &recipes[collective][algorithm];
    bool is_for_gpus = recipe->has_reducers || recipe->uses_pairs;
    if (!recipe->write || (is_for_gpus && size > SHMCCL_MAX_GPU_RANKS))
        return NULL;
    return !recipe->uses_pairs || (size >= 4 && size % 2 == 0) ? recipe : NULL;
}
