#include "plan/recipes.h"

#include "base/numbers.h"

/* Appends a step that does nothing yet; the functions below give it sources and destinations. */
static struct draft_step *step_at(struct draft *draft, int lag)
{
    struct draft_step *added = &draft->steps[draft->count++];
    *added = (struct draft_step){
        .step = {.lag = lag, .input = STEP_NONE, .output = STEP_NONE, .write_slot = STEP_NONE}};
    return added;
}

static void from_input(struct draft_step *step, const struct recipe_arguments *arguments, int piece)
{
    step->sources |= rank_bit(arguments->rank);
    step->step.input = piece;
}

static void from_slot(struct draft_step *step, uint64_t writers, int slot)
{
    step->sources |= writers;
    step->step.read_slot = slot;
}

static void to(struct draft_step *step, int output_piece, int slot)
{
    step->step.output = output_piece;
    step->step.write_slot = slot;
}

static void add_copy_in(const struct recipe_arguments *arguments, struct draft *draft, int piece, int output,
                        int slot)
{
    struct draft_step *step = step_at(draft, 0);
    from_input(step, arguments, piece);
    to(step, output, slot);
}

static void add_copy_out(struct draft *draft, int lag, int writer, int slot, int output)
{
    struct draft_step *step = step_at(draft, lag);
    from_slot(step, rank_bit(writer), slot);
    to(step, output, STEP_NONE);
}

/* Reduces this rank's piece `piece` with every peer's slot of that number. */
static void add_reduction(const struct recipe_arguments *arguments, struct draft *draft, int piece,
                          int output, int slot)
{
    struct draft_step *step = step_at(draft, 1);
    from_slot(step, all_ranks(arguments->size), piece);
    from_input(step, arguments, piece);
    to(step, output, slot);
    step->step.reduces = step->step.finishes = true;
}

/* Peers are visited starting from the next rank, so that they do not all turn to the same one at once. */
static int peer_at(const struct recipe_arguments *arguments, int distance)
{
    return (arguments->rank + distance + arguments->size) % arguments->size;
}

/* Slot j gets the piece for rank j. */
static void add_deal(const struct recipe_arguments *arguments, struct draft *draft)
{
    for (int distance = 1; distance < arguments->size; distance++)
        add_copy_in(arguments, draft, peer_at(arguments, distance), STEP_NONE, peer_at(arguments, distance));
}

#define WRITERS_OWN_SLOT (-1)

/* Piece j comes from rank j. */
static void add_collect(const struct recipe_arguments *arguments, struct draft *draft, int lag, int slot)
{
    for (int distance = 1; distance < arguments->size; distance++) {
        int writer = peer_at(arguments, -distance);
        add_copy_out(draft, lag, writer, slot == WRITERS_OWN_SLOT ? writer : slot, writer);
    }
}

static bool is_root(const struct recipe_arguments *arguments)
{
    return arguments->rank == arguments->root;
}

/* ---- oneshot: all write, all read ---- */

static void oneshot_all_reduce(const struct recipe_arguments *arguments, struct draft *draft)
{
    add_copy_in(arguments, draft, 0, STEP_NONE, 0);
    add_reduction(arguments, draft, 0, 0, STEP_NONE);
}

static void oneshot_reduce(const struct recipe_arguments *arguments, struct draft *draft)
{
    if (is_root(arguments))
        add_reduction(arguments, draft, 0, 0, STEP_NONE);
    else
        add_copy_in(arguments, draft, 0, STEP_NONE, 0);
}

/* ---- direct: each byte is written once, and read by whoever needs it ---- */

static void direct_all_reduce(const struct recipe_arguments *arguments, struct draft *draft)
{
    add_deal(arguments, draft);
    add_reduction(arguments, draft, arguments->rank, arguments->rank, arguments->rank);
    add_collect(arguments, draft, 2, WRITERS_OWN_SLOT);
}

static void direct_reduce(const struct recipe_arguments *arguments, struct draft *draft)
{
    add_deal(arguments, draft);
    add_reduction(arguments, draft, arguments->rank, is_root(arguments) ? arguments->rank : STEP_NONE,
                  arguments->rank);
    if (is_root(arguments))
        add_collect(arguments, draft, 2, WRITERS_OWN_SLOT);
}

static void direct_reduce_scatter(const struct recipe_arguments *arguments, struct draft *draft)
{
    add_deal(arguments, draft);
    add_reduction(arguments, draft, arguments->rank, arguments->rank, STEP_NONE);
}

static void direct_broadcast(const struct recipe_arguments *arguments, struct draft *draft)
{
    if (is_root(arguments))
        add_copy_in(arguments, draft, 0, 0, 0);
    else
        add_copy_out(draft, 0, arguments->root, 0, 0);
}

static void direct_all_gather(const struct recipe_arguments *arguments, struct draft *draft)
{
    add_copy_in(arguments, draft, arguments->rank, arguments->rank, 0);
    add_collect(arguments, draft, 1, 0);
}

static void direct_gather(const struct recipe_arguments *arguments, struct draft *draft)
{
    add_copy_in(arguments, draft, arguments->rank, is_root(arguments) ? arguments->rank : STEP_NONE, 0);
    if (is_root(arguments))
        add_collect(arguments, draft, 0, 0);
}

static void direct_scatter(const struct recipe_arguments *arguments, struct draft *draft)
{
    if (is_root(arguments)) {
        add_deal(arguments, draft);
        add_copy_in(arguments, draft, arguments->rank, arguments->rank, STEP_NONE);
    } else {
        add_copy_out(draft, 0, arguments->root, arguments->rank, arguments->rank);
    }
}

static void direct_all_to_all(const struct recipe_arguments *arguments, struct draft *draft)
{
    add_deal(arguments, draft);
    add_copy_in(arguments, draft, arguments->rank, arguments->rank, STEP_NONE);
    add_collect(arguments, draft, 1, arguments->rank);
}

/* ---- ring: neighbour to neighbour ---- */

static int ring_place(const struct recipe_arguments *arguments, int rank)
{
    int place = 0;
    while (arguments->ring[place] != rank)
        place++;
    return place;
}

/* The rank that sits `hops` before this one. */
static int ring_before(const struct recipe_arguments *arguments, int hops)
{
    return arguments
        ->ring[(ring_place(arguments, arguments->rank) + 2 * arguments->size - hops) % arguments->size];
}

/*
 * A piece sets out from the rank after its owner. At hop size - 1 it is home and complete, and by hop
 * 2 size - 2 it has been round again. The three ring collectives are stretches of that journey.
 */
static void add_journey(const struct recipe_arguments *arguments, struct draft *draft, int first_hop,
                        int last_hop, bool reduces)
{
    int home = arguments->size - 1;
    for (int hop = first_hop; hop <= last_hop; hop++) {
        int piece = ring_before(arguments, hop + 1);
        int slot = hop - first_hop;
        struct draft_step *step = step_at(draft, slot);
        if (hop > first_hop)
            from_slot(step, rank_bit(ring_before(arguments, 1)), slot - 1);
        if (hop <= home)
            from_input(step, arguments, piece);
        to(step, hop >= home ? piece : STEP_NONE, slot);
        step->step.finishes = reduces && hop == home;
        step->step.reduces = step->step.finishes || (hop > first_hop && hop < home);
    }
}

static void ring_all_reduce(const struct recipe_arguments *arguments, struct draft *draft)
{
    add_journey(arguments, draft, 0, 2 * arguments->size - 2, true);
}

static void ring_reduce_scatter(const struct recipe_arguments *arguments, struct draft *draft)
{
    add_journey(arguments, draft, 0, arguments->size - 1, true);
}

static void ring_all_gather(const struct recipe_arguments *arguments, struct draft *draft)
{
    add_journey(arguments, draft, arguments->size - 1, 2 * arguments->size - 2, false);
}

/* A chain that starts at the root. */
static void ring_broadcast(const struct recipe_arguments *arguments, struct draft *draft)
{
    struct draft_step *step = step_at(draft, 0);
    if (is_root(arguments))
        from_input(step, arguments, 0);
    else
        from_slot(step, rank_bit(ring_before(arguments, 1)), 0);
    to(step, 0, 0);
}

/* A chain that ends at the root. */
static void ring_reduce(const struct recipe_arguments *arguments, struct draft *draft)
{
    struct draft_step *step = step_at(draft, 0);
    bool is_first = ring_before(arguments, 1) == arguments->root;
    if (!is_first)
        from_slot(step, rank_bit(ring_before(arguments, 1)), 0);
    from_input(step, arguments, 0);
    to(step, is_root(arguments) ? 0 : STEP_NONE, 0);
    step->step.finishes = is_root(arguments);
    step->step.reduces = is_root(arguments) || !is_first;
}

/* ---- cpu: a GPU uploads each byte once and downloads it once ---- */

static void cpu_all_reduce(const struct recipe_arguments *arguments, struct draft *draft)
{
    if (arguments->rank >= arguments->size) {
        int piece = arguments->rank - arguments->size;
        struct draft_step *step = step_at(draft, 1);
        from_slot(step, all_ranks(arguments->size), piece);
        to(step, STEP_NONE, 0);
        step->step.input = piece; /* for its length: a reducer is not among its own sources */
        step->step.reduces = step->step.finishes = true;
        return;
    }
    for (int distance = 0; distance < arguments->size; distance++)
        add_copy_in(arguments, draft, peer_at(arguments, distance), STEP_NONE, peer_at(arguments, distance));
    for (int distance = 0; distance < arguments->size; distance++)
        add_copy_out(draft, 2, arguments->size + peer_at(arguments, -distance), 0,
                     peer_at(arguments, -distance));
}

const struct recipe *recipe_find(enum collective collective, enum algorithm algorithm, int size)
{
    static const struct recipe recipes[COLLECTIVE_COUNT][ALGORITHM_COUNT] = {
        [COLLECTIVE_ALL_REDUCE][ALGORITHM_RING] = {ring_all_reduce, .cuts = true},
        [COLLECTIVE_ALL_REDUCE][ALGORITHM_DIRECT] = {direct_all_reduce, .cuts = true},
        [COLLECTIVE_ALL_REDUCE][ALGORITHM_ONESHOT] = {oneshot_all_reduce, .cuts = false},
        [COLLECTIVE_ALL_REDUCE][ALGORITHM_CPU] = {cpu_all_reduce, .cuts = true, .has_reducers = true},
        [COLLECTIVE_REDUCE][ALGORITHM_RING] = {ring_reduce, .cuts = false},
        [COLLECTIVE_REDUCE][ALGORITHM_DIRECT] = {direct_reduce, .cuts = true},
        [COLLECTIVE_REDUCE][ALGORITHM_ONESHOT] = {oneshot_reduce, .cuts = false},
        [COLLECTIVE_BROADCAST][ALGORITHM_RING] = {ring_broadcast, .cuts = false},
        [COLLECTIVE_BROADCAST][ALGORITHM_DIRECT] = {direct_broadcast, .cuts = false},
        [COLLECTIVE_ALL_GATHER][ALGORITHM_RING] = {ring_all_gather, .cuts = false},
        [COLLECTIVE_ALL_GATHER][ALGORITHM_DIRECT] = {direct_all_gather, .cuts = false},
        [COLLECTIVE_REDUCE_SCATTER][ALGORITHM_RING] = {ring_reduce_scatter, .cuts = false},
        [COLLECTIVE_REDUCE_SCATTER][ALGORITHM_DIRECT] = {direct_reduce_scatter, .cuts = false},
        [COLLECTIVE_GATHER][ALGORITHM_DIRECT] = {direct_gather, .cuts = false},
        [COLLECTIVE_SCATTER][ALGORITHM_DIRECT] = {direct_scatter, .cuts = false},
        [COLLECTIVE_ALL_TO_ALL][ALGORITHM_DIRECT] = {direct_all_to_all, .cuts = false},
    };
    const struct recipe *recipe = &recipes[collective][algorithm];
    return recipe->write && (!recipe->has_reducers || size <= SHMCCL_MAX_GPU_RANKS) ? recipe : NULL;
}
