/* The rules of the choice of plan, each over all collectives, types, sizes, fabrics and forced settings. */
#include "plan/planner.h"
#include "plan/recipes.h"
#include "plan/tuning.h"

#include <criterion/criterion.h>
#include <string.h>

TestSuite(planner, .timeout = 120);

enum wiring {
    WIRING_HOST,
    WIRING_NONE,
    WIRING_NONE_WITHOUT_STREAM_WAITS,
    WIRING_ALL,
    WIRING_RING,
    WIRING_BROKEN_RING,
    WIRING_COUNT
};

struct choice {
    struct signature signature;
    int size;
    enum wiring wiring;
    struct fabric fabric;
    struct settings settings;
    struct plan plan;
};

/* The ring takes the even ranks and then the odd ones, so its neighbours are not those of rank order. */
static struct fabric wire(enum wiring wiring, int size)
{
    struct fabric fabric = {.has_stream_waits = wiring != WIRING_NONE_WITHOUT_STREAM_WAITS};
    for (int rank = 0; rank < size; rank++) {
        fabric.ring[rank / 2 + rank % 2 * ((size + 1) / 2)] = rank;
        fabric.p2p[rank] = wiring == WIRING_ALL ? all_ranks(size) & ~rank_bit(rank) : 0;
    }
    int hops = wiring == WIRING_RING ? size : wiring == WIRING_BROKEN_RING ? size - 1 : 0;
    for (int place = 0; place < hops; place++) {
        fabric.p2p[fabric.ring[place]] |= rank_bit(fabric.ring[(place + 1) % size]);
        fabric.p2p[fabric.ring[(place + 1) % size]] |= rank_bit(fabric.ring[place]);
    }
    return fabric;
}

static void choose(struct choice *choice)
{
    choice->fabric = wire(choice->wiring, choice->size);
    choice->plan = plan_choose(&choice->signature, choice->size,
                               choice->wiring == WIRING_HOST ? NULL : &choice->fabric, &choice->settings);
}

/* Takes the next digit of a number whose digits have different bases. */
static int digit(uint64_t *number, uint64_t base)
{
    int value = (int)(*number % base);
    *number /= base;
    return value;
}

/* False when `number` is past the last case. */
static bool make_choice(uint64_t number, struct choice *choice)
{
    static const int sizes[] = {1, 2, 3, 4, 16};
    static const uint64_t counts[] = {0, 1, 1000, 5000, 100000, (uint64_t)5 << 30};
    static const shmccl_dtype dtypes[] = {SHMCCL_INT8, SHMCCL_FLOAT16, SHMCCL_BFLOAT16, SHMCCL_FLOAT32};
    *choice = (struct choice){0};
    choice->signature.kind.collective = digit(&number, COLLECTIVE_BARRIER);
    choice->signature.kind.dtype = dtypes[digit(&number, LENGTH_OF(dtypes))];
    bool reduces = collective_traits[choice->signature.kind.collective].reduces;
    choice->signature.kind.op = digit(&number, 2) && reduces ? OP_SCALED_SUM : SHMCCL_SUM;
    choice->signature.kind.is_uneven = digit(&number, 2);
    choice->signature.kind.is_captured = digit(&number, 2);
    choice->signature.count = counts[digit(&number, LENGTH_OF(counts))];
    choice->size = sizes[digit(&number, LENGTH_OF(sizes))];
    choice->wiring = digit(&number, WIRING_COUNT);
    choice->settings.algorithm = digit(&number, ALGORITHM_COUNT);
    choice->settings.route = digit(&number, ROUTE_COUNT);
    choose(choice);
    return number == 0;
}

static void expect_always(bool (*rule)(const struct choice *choice))
{
    struct choice choice;
    for (uint64_t number = 0; make_choice(number, &choice); number++)
        if (!rule(&choice))
            cr_assert_fail("%s on %d ranks, wiring %d, algorithm %s, route %s: %s",
                           signature_describe(&choice.signature, 0, NULL).text, choice.size, choice.wiring,
                           algorithm_names[choice.settings.algorithm], route_names[choice.settings.route],
                           plan_describe(&choice.plan).text);
}

static bool can_serve(const struct choice *choice, enum algorithm algorithm)
{
    struct call_kind kind = choice->signature.kind;
    bool has_copy_engines = choice->wiring != WIRING_HOST && !kind.is_captured &&
                            (choice->settings.route == ROUTE_AUTO || choice->settings.route == ROUTE_MEMCPY);
    const struct recipe *recipe = recipe_find(kind.collective, algorithm, choice->size);
    return recipe && (!recipe->has_reducers || has_copy_engines) &&
           (!recipe->forms_partial_sums || kind.op != OP_SCALED_SUM);
}

static bool can_run(const struct choice *choice)
{
    struct call_kind kind = choice->signature.kind;
    bool is_on_host = choice->wiring == WIRING_HOST;
    if (is_on_host != (choice->plan.route == ROUTE_AUTO) || !choice->plan.algorithm_reason)
        return false;
    if (!choice->plan.is_ll)
        return can_serve(choice, choice->plan.algorithm);
    uint64_t bytes = choice->signature.count * shmccl_dtype_size(kind.dtype) *
                     (collective_traits[kind.collective].input.per_rank ? choice->size : 1);
    return !kind.is_uneven && bytes <= (is_on_host ? HOST_LL_BYTES : GPU_LL_BYTES);
}

Test(planner, every_plan_can_run_and_has_a_reason)
{
    expect_always(can_run);
}

static bool rounds_once(const struct choice *choice)
{
    struct call_kind kind = choice->signature.kind;
    bool is_half = kind.dtype == SHMCCL_FLOAT16 || kind.dtype == SHMCCL_BFLOAT16;
    return !is_half || !collective_traits[kind.collective].reduces || choice->size <= 2 ||
           choice->settings.algorithm == choice->plan.algorithm ||
           (choice->plan.algorithm != ALGORITHM_RING && choice->plan.algorithm != ALGORITHM_PAIRS);
}

Test(planner, halves_never_get_partial_sums_unless_asked)
{
    expect_always(rounds_once);
}

static bool obeys_algorithm(const struct choice *choice)
{
    return !can_serve(choice, choice->settings.algorithm) ||
           choice->plan.algorithm == choice->settings.algorithm;
}

Test(planner, a_forced_algorithm_applies_wherever_it_can_serve)
{
    expect_always(obeys_algorithm);
}

static bool has_proven_pairs(const struct choice *choice)
{
    bool is_ring = choice->plan.algorithm == ALGORITHM_RING;
    bool is_paired = choice->plan.algorithm == ALGORITHM_PAIRS || choice->plan.algorithm == ALGORITHM_RELAY;
    switch (choice->wiring) {
    case WIRING_RING:
        return is_ring || is_paired || choice->size <= 3;
    case WIRING_BROKEN_RING:
        return is_paired || choice->size <= 2;
    default:
        return choice->wiring == WIRING_ALL || choice->size == 1;
    }
}

static bool trusts_only_proven_pairs(const struct choice *choice)
{
    return choice->plan.route != ROUTE_P2P || has_proven_pairs(choice);
}

Test(planner, p2p_needs_every_pair_of_the_plan_proven)
{
    expect_always(trusts_only_proven_pairs);
}

static bool obeys_route(const struct choice *choice)
{
    enum route forced = choice->settings.route;
    bool can = forced == ROUTE_MAPPED || route_has_copies(forced) ||
               (forced == ROUTE_P2P && has_proven_pairs(choice));
    return choice->wiring == WIRING_HOST || !can || choice->plan.route == forced;
}

Test(planner, a_forced_route_applies_wherever_it_can_serve)
{
    expect_always(obeys_route);
}

static bool can_pace_its_copies(const struct choice *choice)
{
    if (!route_has_copies(choice->plan.route))
        return true;
    if (choice->signature.kind.is_captured)
        return choice->plan.waiting.mode == WAIT_IN_KERNEL && choice->plan.chunks.channel_count == 1;
    return choice->fabric.has_stream_waits || route_has_copies(choice->settings.route) ||
           choice->settings.algorithm == ALGORITHM_CPU;
}

Test(planner, copy_engines_have_one_channel_in_a_graph_and_else_by_default_need_stream_waits)
{
    expect_always(can_pace_its_copies);
}

static void expect_default(enum wiring wiring, int size, uint64_t count, const char *start)
{
    struct choice choice = {
        .signature = {.kind.dtype = SHMCCL_FLOAT32, .count = count}, .size = size, .wiring = wiring};
    choose(&choice);
    struct phrase found = plan_describe(&choice.plan);
    cr_expect(strncmp(found.text, start, strlen(start)) == 0, "wanted %s, got %s", start, found.text);
}

Test(planner, each_algorithm_is_the_default_where_it_wins)
{
    expect_default(WIRING_ALL, 4, 8 * MIB, "ring over p2p, because");
    expect_default(WIRING_RING, 4, 8 * MIB, "ring over p2p, because");
    expect_default(WIRING_BROKEN_RING, 4, 8 * MIB, "pairs over p2p, because");
    expect_default(WIRING_BROKEN_RING, 5, 8 * MIB, "direct over memcpy, because");
    expect_default(WIRING_NONE, 4, 8 * MIB, "direct over memcpy, because");
    expect_default(WIRING_NONE_WITHOUT_STREAM_WAITS, 4, 8 * MIB, "direct over mapped, because");
    expect_default(WIRING_NONE, 2, 8 * MIB, "oneshot over memcpy, because");
    expect_default(WIRING_NONE, 4, 2, "oneshot over mapped, because");
    expect_default(WIRING_HOST, 4, 2, "oneshot over host, because");
    expect_default(WIRING_HOST, 4, 8 * MIB, "direct over host, because");
}

static void expect_ll_below(int size, struct settings settings, size_t wanted)
{
    cr_assert_eq(plan_ll_below(size, &settings), wanted);
    for (int collective = 0; collective < COLLECTIVE_COUNT; collective++) {
        size_t pieces = collective_traits[collective].input.per_rank ? size : 1;
        for (shmccl_dtype dtype = 0; dtype < DTYPE_COUNT; dtype++) {
            struct signature signature = {.kind = {.collective = collective, .dtype = dtype}};
            for (; signature.count * dtype_size(dtype) * pieces < wanted; signature.count++) {
                struct plan plan = plan_choose(&signature, size, NULL, &settings);
                if (!plan.is_ll || plan.algorithm != ALGORITHM_ONESHOT || plan.route != ROUTE_AUTO)
                    cr_assert_fail("%s", signature_describe(&signature, 0, "").text);
            }
        }
    }
}

static struct settings tuned(const char *text)
{
    struct settings settings = {0};
    cr_assert(tuning_parse(text, &settings.tuning), "%s", text);
    return settings;
}

Test(planner, the_shortcut_for_ll_calls_takes_only_those_that_the_plan_would)
{
    expect_ll_below(2, (struct settings){0}, 8 * KIB + 1);
    expect_ll_below(7, (struct settings){0}, 4 * KIB + 1);
    expect_ll_below(64, (struct settings){0}, 512 + 1);
    expect_ll_below(2, (struct settings){.piece = 3000}, 2 * KIB + 1);
    expect_ll_below(2, (struct settings){.algorithm = ALGORITHM_DIRECT}, 0);
    expect_ll_below(2, tuned("1K:oneshot:host,2K:direct:host,max:oneshot:host"), KIB + 1);
    expect_ll_below(2, tuned("1K:ring:host,max:oneshot:host"), 0);
}
