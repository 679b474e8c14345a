/* Every schedule, alone and after every other, under every interleaving. */
#include "plan/chunking.h"
#include "plan/recipes.h"
#include "support/random.h"
#include "unit/plan/checker.h"

#include <criterion/criterion.h>

#define MOST_PLANS (COLLECTIVE_COUNT * ALGORITHM_COUNT * SHMCCL_MAX_RANKS)
#define LINE_CELLS (LINE_BYTES / CELL_BYTES)

TestSuite(schedules, .timeout = 600);

struct trial {
    struct checker *checker;
    struct random random;
    struct call_kind plans[MOST_PLANS];
    int plan_count;
    struct test_call previous;
};

static struct capacity tightest_capacity(int size)
{
    return (struct capacity){LEAST_FRAME_BYTES(size),
                             .chunks = {LINE_BYTES, LINE_BYTES, .channel_count = 1, .round_count = 1}};
}

static struct capacity serial_capacity(int size)
{
    struct capacity capacity = tightest_capacity(size);
    capacity.is_serial = true;
    return capacity;
}

static void list_plans(struct trial *trial, int size)
{
    for (int collective = 0; collective < COLLECTIVE_COUNT; collective++) {
        const struct collective_traits *traits = &collective_traits[collective];
        bool has_root = collective_has_root(collective);
        bool has_uneven_form = !has_root && (traits->input.per_rank || traits->output.per_rank);
        for (int algorithm = 0; algorithm < ALGORITHM_COUNT; algorithm++)
            for (int root = 0; root < (has_root ? size : 1) && recipe_find(collective, algorithm, size);
                 root++)
                for (int is_uneven = 0; is_uneven <= has_uneven_form; is_uneven++)
                    trial->plans[trial->plan_count++] = (struct call_kind){
                        collective, .root = root, .is_uneven = is_uneven, .algorithm = algorithm};
    }
}

/* Seed 0 keeps the ring in rank order, and any other shuffles it. */
static struct trial begin_trial(int size, uint64_t seed, struct capacity capacity)
{
    struct trial trial = {.random = {seed}};
    uint8_t ring[SHMCCL_MAX_RANKS] = {0};
    for (int place = 0; place < size; place++) {
        int other = (int)random_below(&trial.random, place + 1);
        ring[place] = ring[other];
        ring[other] = place;
    }
    trial.checker = checker_create(size, seed ? ring : NULL, capacity);
    list_plans(&trial, size);
    return trial;
}

/* Only for two ranks does the host differ from what the other trials assume. */
static struct trial begin_host_trial(uint64_t seed, struct capacity capacity)
{
    struct trial trial = begin_trial(2, seed, capacity);
    trial.checker->is_host = true;
    int kept = 0;
    for (int plan = 0; plan < trial.plan_count; plan++)
        if (!schedule_find(&trial.checker->schedules[0], trial.plans[plan])->has_reducers)
            trial.plans[kept++] = trial.plans[plan];
    trial.plan_count = kept;
    return trial;
}

static struct phrase describe(const struct test_call *order)
{
    struct phrase phrase;
    struct text text = text_over(phrase.text, sizeof phrase.text);
    struct signature signature = {.kind = order->kind};
    text_add(&text, "%s by %s, root %d, %u cells%s", signature_name(&signature).text,
             algorithm_names[order->kind.algorithm], order->kind.root, order->cells,
             order->is_in_place ? ", in place" : "");
    return phrase;
}

static void run(struct trial *trial, int plan, uint32_t cells, bool is_in_place)
{
    struct test_call order = {trial->plans[plan], cells, random_bits(&trial->random), is_in_place};
    const char *flaw = checker_run(trial->checker, &order);
    if (flaw)
        cr_assert_fail("%s: %d ranks, call %u: %s; after %s", flaw, trial->checker->size,
                       trial->checker->serial, describe(&order).text, describe(&trial->previous).text);
    trial->previous = order;
}

/* The cells that add one line to every shard. */
static uint32_t cells_per_line(const struct trial *trial, int plan)
{
    bool is_split = schedule_find(&trial->checker->schedules[0], trial->plans[plan])->splits_buffer;
    return LINE_CELLS * (is_split ? trial->checker->size : 1);
}

static void run_lines(struct trial *trial, int plan, uint32_t lines)
{
    uint32_t unit = cells_per_line(trial, plan);
    uint32_t ragged = lines ? random_below(&trial->random, unit) : 0;
    run(trial, plan, lines * unit - ragged, random_one_in(&trial->random, 2));
}

#define SMALL_SIZES 8

static void check_every_length(struct trial trial)
{
    for (int plan = 0; plan < trial.plan_count; plan++) {
        for (uint32_t cells = 0; cells <= (2 * FRAME_COUNT + 1) * cells_per_line(&trial, plan); cells++) {
            run(&trial, plan, cells, false);
            run(&trial, plan, cells, true);
        }
        cr_assert(trial.plans[plan].is_uneven || trial.checker->most_rounds > 2 * FRAME_COUNT);
    }
    checker_destroy(trial.checker);
}

Test(schedules, every_plan_is_right_at_every_length)
{
    for (uint64_t seed = 0; seed < 3; seed++) {
        for (int size = 1; size <= SMALL_SIZES; size++)
            check_every_length(begin_trial(size, seed, tightest_capacity(size)));
        for (int size = 1; size <= SMALL_SIZES && seed == 1; size++)
            check_every_length(begin_trial(size, seed, serial_capacity(size)));
        check_every_length(begin_host_trial(seed, tightest_capacity(2)));
    }
}

static void check_every_pair(int size, struct capacity capacity)
{
    /* A cycle with every pair of these five lengths in it. Its length is odd, so in two turns each of two
     * alternating plans takes every place. */
    static const uint32_t rounds[] = {0, 0, 1, 0, 2, 0, 3, 0, 5, 1, 1, 2, 1,
                                      3, 1, 5, 2, 2, 3, 2, 5, 3, 3, 5, 5};
    _Static_assert(FRAME_COUNT == 4, "the lengths cover each way in which two calls can share frames");
    struct trial trial = begin_trial(size, size % 2, capacity);
    for (int first = 0; first < trial.plan_count; first++)
        for (int second = first; second < trial.plan_count; second++)
            for (size_t turn = 0; turn <= 2 * LENGTH_OF(rounds); turn++)
                run_lines(&trial, turn % 2 ? second : first, rounds[turn % LENGTH_OF(rounds)]);
    checker_destroy(trial.checker);
}

Test(schedules, every_plan_may_follow_every_plan)
{
    for (int size = 1; size <= SMALL_SIZES; size++)
        check_every_pair(size, tightest_capacity(size));
}

Test(schedules, every_serial_plan_may_follow_every_serial_plan)
{
    for (int size = 1; size <= SMALL_SIZES; size++)
        check_every_pair(size, serial_capacity(size));
}

/* Where two ranks' slots lie depends on the earlier calls too, so each pair comes several times, after a
 * random call. */
Test(schedules, on_the_host_every_plan_may_follow_every_plan_at_every_length)
{
    enum {
        REPEATS = 4,
        LENGTHS = 2 * FRAME_COUNT + 2
    };
    struct trial trial = begin_host_trial(0, tightest_capacity(2));
    for (int first = 0; first < trial.plan_count; first++) {
        for (int second = 0; second < trial.plan_count; second++) {
            for (int turn = 0; turn < LENGTHS * LENGTHS * REPEATS; turn++) {
                run_lines(&trial, first, turn / REPEATS % LENGTHS);
                run_lines(&trial, second, turn / REPEATS / LENGTHS);
                run_lines(&trial, (int)random_below(&trial.random, trial.plan_count),
                          random_below(&trial.random, LENGTHS));
            }
        }
    }
    checker_destroy(trial.checker);
}

static void run_at_random(int size, uint64_t seed, int calls, int most_channels)
{
    struct random random = {seed};
    struct capacity capacity = {
        .frame_bytes = LEAST_FRAME_BYTES(size) + random_below(&random, 2 * size) * LINE_BYTES,
        .chunks.most = LINE_BYTES + random_below(&random, 3 * LINE_BYTES),
        .chunks.least = (1 + random_below(&random, 2)) * LINE_BYTES,
        .chunks.channel_count = 1 + (int)random_below(&random, most_channels),
        .chunks.round_count = 1 + (int)random_below(&random, 3),
        .is_serial = seed % 3 == 0,
    };
    struct trial trial = begin_trial(size, seed, capacity);
    trial.checker->idle_channels_walk = random_one_in(&random, 2);
    /* Some pairs have P2P, so a call on that route mixes the two places of slots. */
    for (int pair = 0; pair < size * size && size <= MOST_P2P_RANKS; pair++)
        if (pair / size != pair % size && random_one_in(&random, 3)) {
            trial.checker->p2p[pair / size] |= rank_bit(pair % size);
            trial.checker->p2p[pair % size] |= rank_bit(pair / size);
        }
    uint64_t lines_per_round = capacity.chunks.channel_count * capacity.chunks.most / LINE_BYTES;
    for (int call = 0; call < calls; call++) {
        /* Drawn by kind first, or the many roots would crowd out the rest. */
        enum collective collective = random_below(&random, COLLECTIVE_BARRIER);
        int plan;
        do
            plan = (int)random_below(&random, trial.plan_count);
        while (trial.plans[plan].collective != collective);
        bool may_use_p2p = size <= MOST_P2P_RANKS &&
                           !schedule_find(&trial.checker->schedules[0], trial.plans[plan])->has_reducers;
        trial.plans[plan].route = may_use_p2p && random_one_in(&random, 2) ? ROUTE_P2P : ROUTE_MAPPED;
        uint64_t most_rounds = random_one_in(&random, 2) ? 1 : FRAME_COUNT + 2;
        run_lines(&trial, plan, random_below(&random, most_rounds * lines_per_round + 1));
    }
    checker_destroy(trial.checker);
}

Test(schedules, any_sequence_is_right_with_any_channels_frames_and_places)
{
    for (uint64_t seed = 1; seed <= 160; seed++)
        run_at_random(1 + (int)(seed % 8), seed, 100, MOST_CHANNELS);
}

Test(schedules, up_to_sixteen_ranks_are_right)
{
    for (uint64_t seed = 1; seed <= 16; seed++)
        run_at_random(seed <= 7 ? 8 + (int)seed : SHMCCL_MAX_GPU_RANKS, seed, 150, MOST_CHANNELS);
}

Test(schedules, up_to_sixty_four_ranks_are_right)
{
    run_at_random(33, 1, 100, 1);
    run_at_random(SHMCCL_MAX_RANKS, 2, 100, 1);
}

/* Sources are the input or peers' slots. Destinations are one slot, for any readers, and then one output. */
static bool is_well_formed(const struct schedule *schedule, const struct step *step)
{
    const struct operand *operands = &schedule->operands[step->first_operand];
    int count = step->source_count + step->destination_count;
    bool is_well = step->source_count >= 1 && step->source_count <= (step->reduces ? schedule->width : 1) &&
                   step->lag <= schedule->last_lag &&
                   step->first_operand + count <= schedule->operand_count &&
                   (step->length.kind == OPERAND_INPUT || step->length.kind == OPERAND_OUTPUT);
    for (int index = 0; index < count; index++) {
        struct operand operand = operands[index];
        bool is_source = index < step->source_count;
        if (operand.kind == OPERAND_SLOT)
            is_well &= operand.index < schedule->width && operand.rank != schedule->rank &&
                       operand.position > 0 &&
                       (is_source || operand.index == operands[step->source_count].index);
        else
            is_well &= is_source ? operand.kind == OPERAND_INPUT
                                 : operand.kind == OPERAND_OUTPUT && index == count - 1;
    }
    return is_well;
}

static bool is_within_bounds(const struct schedule *schedule)
{
    int size = schedule->size;
    bool is_within = schedule->step_count >= 1 && schedule->step_count <= MOST_STEPS(size) &&
                     schedule->step_count < TICK_POSITIONS &&
                     schedule->operand_count <= MOST_OPERANDS(size) &&
                     schedule->width * LINE_BYTES <= LEAST_FRAME_BYTES(size);
    for (int index = 0; index < schedule->step_count; index++)
        is_within &= is_well_formed(schedule, &schedule->steps[index]);
    return is_within;
}

Test(schedules, every_schedule_fits_the_room_that_executors_keep_for_it)
{
    static const int sizes[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, SHMCCL_MAX_RANKS};
    for (size_t index = 0; index < LENGTH_OF(sizes); index++) {
        int size = sizes[index];
        struct trial trial = begin_trial(size, index, tightest_capacity(size));
        for (int plan = 0; plan < trial.plan_count; plan++) {
            const struct schedule *first = schedule_find(&trial.checker->schedules[0], trial.plans[plan]);
            for (int rank = 0; rank < size; rank++) {
                const struct schedule *schedule =
                    schedule_find(&trial.checker->schedules[rank], trial.plans[plan]);
                if (!is_within_bounds(schedule) || schedule->width != first->width)
                    cr_assert_fail("rank %d of %d: %s", rank, size,
                                   describe(&(struct test_call){.kind = trial.plans[plan]}).text);
            }
        }
        checker_destroy(trial.checker);
    }
}

/* The checker holds every recipe to rank order unless it declares partial sums. This is the other property.
 */
Test(schedules, a_recipe_that_declares_so_uses_only_its_neighbours_in_the_ring)
{
    struct trial trial = begin_trial(SMALL_SIZES, 0, tightest_capacity(SMALL_SIZES));
    for (int plan = 0; plan < trial.plan_count * SMALL_SIZES; plan++) {
        struct call_kind kind = trial.plans[plan / SMALL_SIZES];
        const struct schedule *schedule = schedule_find(&trial.checker->schedules[plan % SMALL_SIZES], kind);
        for (int index = 0; index < schedule->operand_count; index++) {
            int distance = abs(schedule->operands[index].rank - schedule->rank);
            cr_assert(distance <= 1 || distance == SMALL_SIZES - 1 ||
                      !recipe_find(kind.collective, kind.algorithm, SMALL_SIZES)->uses_neighbours_only);
        }
    }
    checker_destroy(trial.checker);
}

/* The shards that one rank writes to host memory and reads from it. With pairs, its partner's slots are not
 * there. */
static void count_shards(const struct schedule *schedule, bool uses_pairs, uint64_t *up, uint64_t *down)
{
    for (const struct step *step = schedule->steps; step < schedule->steps + schedule->step_count; step++) {
        bool writes = false;
        for (int index = 0; index < step->source_count + step->destination_count; index++) {
            struct operand operand = schedule->operands[step->first_operand + index];
            bool is_on_host =
                operand.kind == OPERAND_SLOT && !(uses_pairs && operand.rank == (schedule->rank ^ 1));
            *down += is_on_host && index < step->source_count;
            writes |= is_on_host && index >= step->source_count;
        }
        *up += writes;
    }
}

Test(schedules, a_recipe_states_the_traffic_of_its_busiest_rank)
{
    for (int size = 2; size <= SMALL_SIZES; size++) {
        struct trial trial = begin_trial(size, 0, tightest_capacity(size));
        for (const struct call_kind *kind = trial.plans; kind < trial.plans + trial.plan_count; kind++) {
            const struct recipe *recipe = recipe_find(kind->collective, kind->algorithm, size);
            uint64_t most_up = 0;
            uint64_t most_down = 0;
            for (int rank = 0; rank < size; rank++) {
                uint64_t up = 0;
                uint64_t down = 0;
                count_shards(schedule_find(&trial.checker->schedules[rank], *kind), recipe->uses_pairs, &up,
                             &down);
                most_up = larger(most_up, up);
                most_down = larger(most_down, down);
            }
            cr_assert(recipe->traffic.hops == 0 || (most_up == shard_count_for(recipe->traffic.up, size) &&
                                                    most_down == shard_count_for(recipe->traffic.down, size)),
                      "%d ranks: %s", size, describe(&(struct test_call){.kind = *kind}).text);
        }
        checker_destroy(trial.checker);
    }
}
