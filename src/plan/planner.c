#include "plan/planner.h"

#include "plan/chunking.h"
#include "plan/cost.h"
#include "plan/wire.h"

/* For the host and for P2P; docs/performance.md explains them. In oneshot a rank reads the message once for
 * each rank. */
#define HOST_LL_READ_BYTES (32 * KIB)
#define GPU_LL_READ_BYTES (32 * KIB)
#define GPU_ONESHOT_READ_BYTES (256 * KIB)

/* The model must expect LL to be this many times slower before a small call gives up its two trips. */
#define LL_ALLOWANCE 2
/* Up to here a kernel takes the fewest trips that it can, in one round. */
#define ONE_ROUND_BYTES (256 * KIB)
/* What an uneven all-to-all is taken to have. */
#define UNKNOWN_BYTES (32 * MIB)

struct query {
    struct call_kind kind;
    uint64_t bytes; /* of the larger buffer */
    uint64_t input_bytes;
    int size;
    const struct fabric *fabric;
    const struct settings *settings;
    enum slot_format format;
    bool is_algorithm_tuned; /* that of the settings is from SHMCCL_TUNE */
};

static bool all_pairs_have_p2p(const struct query *query)
{
    return fabric_has_all_p2p(query->fabric, query->size);
}

static bool ring_has_p2p(const struct query *query)
{
    const uint8_t *ring = query->fabric->ring;
    for (int place = 0; place < query->size && query->size > 1; place++)
        if (!(query->fabric->p2p[ring[place]] & rank_bit(ring[(place + 1) % query->size])))
            return false;
    return true;
}

static bool allows(uint64_t setting, uint64_t value)
{
    return setting == 0 || setting == value;
}

/* Whether a route through host memory is proven, and no other is forced. */
static bool may_take(const struct query *query, enum route route)
{
    const struct fabric *fabric = query->fabric;
    enum route forced = query->settings->route;
    return !fabric->is_staged && !fabric_has_dropped(fabric, route) &&
           (allows(forced, route) || fabric_has_dropped(fabric, forced));
}

static const struct recipe *recipe_of(const struct query *query, enum algorithm algorithm)
{
    return recipe_find(query->kind.collective, algorithm, query->size);
}

static bool has_p2p_for(const struct query *query, const struct recipe *recipe)
{
    if (recipe->uses_pairs)
        return fabric_has_pairs(query->fabric, query->size) &&
               (all_pairs_have_p2p(query) || !fabric_has_dropped(query->fabric, ROUTE_MAPPED));
    return recipe->uses_neighbours_only ? ring_has_p2p(query) : all_pairs_have_p2p(query);
}

static bool can_serve(const struct query *query, enum algorithm algorithm)
{
    const struct recipe *recipe = recipe_of(query, algorithm);
    /* Only raw inputs can be scaled by their own rank's factor, and a lossy format would round at each hop.
     */
    if (!recipe ||
        (recipe->forms_partial_sums && (query->kind.op == OP_SCALED_SUM || format_is_lossy(query->format))))
        return false;
    /* Reducers read the copy engines' slots, and must hear of each call from the host. */
    return !recipe->has_reducers ||
           (query->fabric && !query->kind.is_captured && may_take(query, ROUTE_MEMCPY));
}

/* The planner never does so for speed; only SHMCCL_ALGO can ask for it. */
static bool would_round_twice(const struct query *query, enum algorithm algorithm)
{
    const struct recipe *recipe = recipe_of(query, algorithm);
    return recipe && recipe->forms_partial_sums && dtype_is_narrow(query->kind.dtype);
}

static bool may_be_ll(const struct query *query)
{
    const struct settings *settings = query->settings;
    uint64_t bytes = query->input_bytes;
    if (query->kind.is_uneven || query->format != FORMAT_EXACT ||
        !allows(settings->algorithm, ALGORITHM_ONESHOT) || (settings->piece && bytes > settings->piece))
        return false;
    if (!query->fabric)
        return bytes <= HOST_LL_BYTES && bytes * query->size <= HOST_LL_READ_BYTES;
    /* Each shard takes whole pairs of words. */
    uint64_t shards = collective_traits[query->kind.collective].input.per_rank ? query->size : 1;
    return may_take(query, ROUTE_MAPPED) && round_up(bytes / shards, 8) * shards <= GPU_LL_BYTES &&
           (bytes * query->size <= GPU_LL_READ_BYTES || !all_pairs_have_p2p(query));
}

static bool must_be_oneshot(const struct query *query)
{
    return format_has_scales(query->format) && query->size == 2 && can_serve(query, ALGORITHM_ONESHOT);
}

/* oneshot codes a sum's terms, and the others its result too. That changes the bits, so no timing may choose.
 */
static bool rounds_as_required(const struct query *query, enum algorithm algorithm)
{
    return !format_has_scales(query->format) || (algorithm == ALGORITHM_ONESHOT) == must_be_oneshot(query);
}

static bool is_algorithm_forced(const struct query *query)
{
    enum algorithm algorithm = query->settings->algorithm;
    return algorithm != ALGORITHM_AUTO && can_serve(query, algorithm) &&
           (!query->is_algorithm_tuned || rounds_as_required(query, algorithm));
}

static struct plan make_plan(const struct query *query, enum algorithm algorithm, enum route route,
                             const char *algorithm_reason, const char *route_reason)
{
    bool is_route_forced = route != ROUTE_AUTO && route == query->settings->route;
    return (struct plan){algorithm,
                         route,
                         .format = query->format,
                         .chunks = chunk_limits_for(route, query->kind.collective, query->settings->piece),
                         .algorithm_reason =
                             is_algorithm_forced(query) ? "SHMCCL_ALGO asks for it" : algorithm_reason,
                         .route_reason = is_route_forced ? "SHMCCL_ROUTE asks for the route" : route_reason};
}

/* ---- Over P2P. Partial sums change the bits, so only fixed rules may choose them. ---- */

static bool suits_p2p(const struct query *query, enum algorithm algorithm)
{
    return can_serve(query, algorithm) && !would_round_twice(query, algorithm) &&
           has_p2p_for(query, recipe_of(query, algorithm));
}

static enum algorithm choose_for_p2p(const struct query *query, const char **reason)
{
    bool is_small = query->bytes <= GPU_ONESHOT_READ_BYTES / query->size;
    *reason = is_small ? "one hop is quickest for a small message" : "two GPUs need only one hop";
    if ((is_small || query->size <= 2) && can_serve(query, ALGORITHM_ONESHOT))
        return ALGORITHM_ONESHOT;
    *reason = "the message is large and each link of a ring carries it only to a neighbour";
    if (!is_small && suits_p2p(query, ALGORITHM_RING))
        return ALGORITHM_RING;
    *reason = "the message is large and only the sums of P2P pairs need to go through the host";
    if (!is_small && !all_pairs_have_p2p(query) && suits_p2p(query, ALGORITHM_PAIRS))
        return ALGORITHM_PAIRS;
    *reason = "it writes each byte only once";
    return ALGORITHM_DIRECT;
}

static bool may_take_p2p(const struct query *query)
{
    return allows(query->settings->route, ROUTE_P2P) ||
           fabric_has_dropped(query->fabric, query->settings->route);
}

static bool plan_over_p2p(const struct query *query, struct plan *plan)
{
    const char *reason = NULL;
    enum algorithm algorithm =
        is_algorithm_forced(query) ? query->settings->algorithm : choose_for_p2p(query, &reason);
    const struct recipe *recipe = recipe_of(query, algorithm);
    if (!may_take_p2p(query) || recipe->has_reducers || !has_p2p_for(query, recipe))
        return false;
    *plan = make_plan(query, algorithm, ROUTE_P2P, reason,
                      recipe->uses_pairs ? "P2P is proven within its pairs"
                                         : "P2P is proven for every pair that it uses");
    return true;
}

/* ---- Through host memory, by the cost model ---- */

const struct figures *plan_figures(const struct fabric *fabric, const struct settings *settings)
{
    const struct figures *agreed = &fabric->link.figures;
    const struct figures *stated = &settings->link.figures;
    return agreed->of[FIGURE_COPY] > 0 ? agreed : stated->of[FIGURE_COPY] > 0 ? stated : &typical_figures;
}

static const struct figures *figures_of(const struct query *query)
{
    return plan_figures(query->fabric, query->settings);
}

/* A recipe that states no traffic, and LL where there is no oneshot, count as direct. */
static uint64_t predict(const struct query *query, const struct plan *plan)
{
    const struct recipe *direct = recipe_of(query, ALGORITHM_DIRECT);
    const struct recipe *recipe = recipe_of(query, plan->algorithm);
    recipe = recipe && recipe->traffic.hops > 0 ? recipe : direct;
    const struct collective_traits *traits = &collective_traits[query->kind.collective];
    bool has_shards = recipe->splits_buffer || traits->input.per_rank || traits->output.per_rank;
    size_t frame_bytes = fabric_frame_bytes(query->fabric, query->size, query->settings);
    struct workload workload = {recipe,
                                query->size,
                                divide_up(query->bytes, has_shards ? query->size : 1),
                                route_frame_bytes(plan->route, frame_bytes, query->kind.is_captured),
                                query->kind.is_captured,
                                query->kind.dtype};
    return cost_predict(figures_of(query), &workload, plan);
}

static bool may_choose_algorithm(const struct query *query, enum algorithm algorithm)
{
    if (is_algorithm_forced(query))
        return algorithm == query->settings->algorithm;
    const struct recipe *recipe = recipe_of(query, algorithm);
    return can_serve(query, algorithm) && rounds_as_required(query, algorithm) && recipe->traffic.hops > 0 &&
           (!recipe->has_reducers || figures_of(query)->of[FIGURE_CPU] > 0);
}

/* Without stream waits the copy engines block the caller, so they serve only if asked for or if nothing else
 * is left. */
static bool may_choose_route(const struct query *query, const struct recipe *recipe, enum route route)
{
    const struct fabric *fabric = query->fabric;
    enum route forced = query->settings->route;
    if (route == ROUTE_P2P)
        return recipe->uses_pairs && may_take_p2p(query) && has_p2p_for(query, recipe);
    if (recipe->uses_pairs && !is_algorithm_forced(query))
        return false;
    if (recipe->has_reducers && (route != ROUTE_MEMCPY || is_algorithm_forced(query)))
        return route == ROUTE_MEMCPY;
    if ((forced == ROUTE_MAPPED || route_has_copies(forced)) && !fabric_has_dropped(fabric, forced))
        return route == forced;
    return !fabric_has_dropped(fabric, route) &&
           (route == ROUTE_MAPPED || fabric->has_stream_waits || query->kind.is_captured ||
            fabric_has_dropped(fabric, ROUTE_MAPPED));
}

/* A way to divide a call. A kernel's further rounds overlap its writes with its reads, but take more trips.
 */
struct pipelining {
    int channel_count;
    int round_count;
};

static int list_pipelinings(const struct query *query, enum route route, const struct pipelining **choices)
{
    static const struct pipelining in_kernel[] = {{CHANNEL_COUNT, 1}, {CHANNEL_COUNT, 2}, {CHANNEL_COUNT, 4}};
    static const struct pipelining on_copy_engines[] = {
        {1, 1}, {2, 1}, {COPY_CHANNEL_COUNT, 1}, {COPY_CHANNEL_COUNT, 2}};
    *choices = route_has_copies(route) ? on_copy_engines : in_kernel;
    if (!route_has_copies(route))
        return query->bytes > ONE_ROUND_BYTES && !query->settings->piece ? LENGTH_OF(in_kernel) : 1;
    /* A graph has one channel, since its branches may run in any order. */
    if (query->kind.is_captured)
        return 1;
    *choices += query->settings->piece ? LENGTH_OF(on_copy_engines) - 1 : 0;
    return query->settings->piece ? 1 : LENGTH_OF(on_copy_engines);
}

static void consider(const struct query *query, enum algorithm algorithm, enum route route, struct plan *best)
{
    static const char *const reasons[ROUTE_COUNT] = {
        [ROUTE_P2P] = "P2P is proven within its pairs",
        [ROUTE_MAPPED] = "P2P is missing and one kernel does it all",
        [ROUTE_MEMCPY] = "P2P is missing and copy engines move the data without SMs",
        [ROUTE_MIXED] = "P2P is missing, a copy engine uploads, and a kernel reads"};
    struct plan plan =
        make_plan(query, algorithm, route, "the cost model expects it to be quickest", reasons[route]);
    const struct pipelining *choice;
    for (int left = list_pipelinings(query, route, &choice); left > 0; left--, choice++) {
        plan.chunks.channel_count = choice->channel_count;
        plan.chunks.round_count = choice->round_count;
        plan.nanoseconds = predict(query, &plan);
        if (best->nanoseconds == 0 || plan.nanoseconds < best->nanoseconds)
            *best = plan;
    }
}

static struct plan plan_by_cost(const struct query *query)
{
    struct plan best = {0};
    for (enum algorithm algorithm = ALGORITHM_AUTO + 1; algorithm < ALGORITHM_COUNT; algorithm++)
        for (enum route route = ROUTE_P2P; route < ROUTE_STAGED && may_choose_algorithm(query, algorithm);
             route++)
            if (may_choose_route(query, recipe_of(query, algorithm), route))
                consider(query, algorithm, route, &best);
    return best;
}

/* ---- The choice ---- */

static struct plan plan_ll(const struct query *query)
{
    struct plan plan = {.algorithm = ALGORITHM_ONESHOT,
                        .route = query->fabric ? ROUTE_MAPPED : ROUTE_AUTO,
                        .is_ll = true,
                        .algorithm_reason = "the data is small enough to travel with its flag"};
    plan.chunks = chunk_limits_for(plan.route, query->kind.collective, query->settings->piece);
    plan.nanoseconds = query->fabric ? predict(query, &plan) : 0;
    return plan;
}

/* No plan with a schedule takes fewer than five trips, so the search is spared for most small calls. */
static struct plan plan_for_gpus(const struct query *query)
{
    const uint64_t least_trips = 5;
    struct plan ll = may_be_ll(query) ? plan_ll(query) : (struct plan){0};
    uint64_t least = least_trips * figures_of(query)->of[FIGURE_TRIP];
    if (ll.is_ll && (all_pairs_have_p2p(query) || ll.nanoseconds <= LL_ALLOWANCE * least))
        return ll;
    struct plan plan;
    if (!plan_over_p2p(query, &plan))
        plan = plan_by_cost(query);
    return ll.is_ll && (plan.nanoseconds == 0 || ll.nanoseconds <= LL_ALLOWANCE * plan.nanoseconds) ? ll
                                                                                                    : plan;
}

static struct plan plan_for_cpus(const struct query *query)
{
    if (query->kind.collective == COLLECTIVE_BARRIER || may_be_ll(query))
        return plan_ll(query);
    bool is_oneshot = must_be_oneshot(query);
    enum algorithm usual = is_oneshot ? ALGORITHM_ONESHOT : ALGORITHM_DIRECT;
    return make_plan(query, is_algorithm_forced(query) ? query->settings->algorithm : usual,
                     query->fabric ? ROUTE_STAGED : ROUTE_AUTO,
                     is_oneshot ? "two ranks need to code a sum only once" : "it writes each byte only once",
                     query->fabric ? "no other route is proven" : NULL);
}

static struct plan plan_in_format(const struct query *query)
{
    return query->fabric && !query->fabric->is_staged ? plan_for_gpus(query) : plan_for_cpus(query);
}

static bool stays_on_p2p(const struct query *query, const struct plan *plan)
{
    return plan->route == ROUTE_P2P &&
           (all_pairs_have_p2p(query) || !recipe_of(query, plan->algorithm)->uses_pairs);
}

/* The exact plan tells whether the call would go through host memory at all. */
static struct plan choose(const struct query *query)
{
    const struct fabric *fabric = query->fabric;
    struct plan plan = plan_in_format(query);
    struct query coded = *query;
    coded.format = wire_choose(query->kind, stays_on_p2p(query, &plan) ? 0 : query->bytes, query->size,
                               fabric, query->settings);
    if (coded.format != FORMAT_EXACT)
        plan = plan_in_format(&coded);
    if (fabric)
        plan.waiting =
            fabric_choose_waiting(fabric, query->size, query->settings, plan.route, query->kind.is_captured);
    return plan;
}

/* The range of SHMCCL_TUNE for the call, or NULL. */
static const struct tuned_range *find_range(const struct query *query)
{
    const struct tuning *tuning = &query->settings->tuning;
    for (int index = 0; index < tuning->count && !query->kind.is_uneven; index++) {
        const struct tuned_range *range = &tuning->ranges[index];
        /* Two ranks have no partial sum to round. */
        if (range->collective == query->kind.collective && range->is_on_host == !query->fabric &&
            query->bytes <= range->most_bytes)
            return query->size > 2 && would_round_twice(query, range->algorithm) ? NULL : range;
    }
    return NULL;
}

/* The range stands in for those of SHMCCL_ALGO, SHMCCL_ROUTE and SHMCCL_PIECE that are not set. */
static struct plan choose_tuned(struct query query, const struct tuned_range *range)
{
    const struct settings *settings = query.settings;
    struct settings tuned = *settings;
    tuned.algorithm = settings->algorithm ? settings->algorithm : range->algorithm;
    query.is_algorithm_tuned = !settings->algorithm;
    tuned.route = settings->route ? settings->route : range->route;
    tuned.piece = settings->piece ? settings->piece : range->piece;
    query.settings = &tuned;
    struct plan plan = choose(&query);
    if (!settings->algorithm && plan.algorithm == range->algorithm)
        plan.algorithm_reason = "SHMCCL_TUNE asks for it";
    if (!settings->route && plan.route_reason && plan.route == range->route)
        plan.route_reason = "SHMCCL_TUNE asks for the route";
    return plan;
}

struct plan plan_choose(const struct signature *signature, int size, const struct fabric *fabric,
                        const struct settings *settings)
{
    struct query query = {.kind = signature->kind, .size = size, .fabric = fabric, .settings = settings};
    const struct collective_traits *traits = &collective_traits[query.kind.collective];
    uint64_t bytes = signature->count * dtype_size(query.kind.dtype);
    query.input_bytes = traits->input.per_rank ? bytes * size : bytes;
    if (!query.kind.is_uneven)
        query.bytes = traits->output.per_rank ? bytes * size : query.input_bytes;
    else
        query.bytes = kind_has_common_length(query.kind) ? bytes : UNKNOWN_BYTES;
    const struct tuned_range *range = find_range(&query);
    return range ? choose_tuned(query, range) : choose(&query);
}

/*
 * A graph and an eager call may meet in one connection, so both use the same slots and chunks. A stream
 * cannot wait for whichever of several peers comes first, so where no kernel may spin, the host waits.
 */
struct plan plan_choose_for_messages(int size, const struct fabric *fabric, const struct settings *settings,
                                     bool is_captured)
{
    enum route forced = fabric_has_dropped(fabric, settings->route) ? ROUTE_AUTO : settings->route;
    bool has_copies = fabric->is_staged || fabric_has_dropped(fabric, ROUTE_MAPPED) || forced == ROUTE_MEMCPY;
    struct plan plan = {.algorithm = ALGORITHM_DIRECT};
    plan.chunks =
        chunk_limits_for(has_copies ? ROUTE_MEMCPY : ROUTE_MAPPED, COLLECTIVE_BROADCAST, settings->piece);
    plan.chunks.channel_count = has_copies ? 1 : plan.chunks.channel_count;
    if (has_copies && !is_captured) {
        plan.route = fabric->is_staged ? ROUTE_STAGED : ROUTE_MEMCPY;
        plan.waiting = (struct waiting){WAIT_ON_HOST, UINT64_MAX};
        return plan;
    }
    plan.route = has_copies || forced == ROUTE_MAPPED || forced == ROUTE_MIXED ? ROUTE_MAPPED : ROUTE_P2P;
    plan.waiting = fabric_choose_waiting(fabric, size, settings, plan.route, is_captured);
    if (plan.waiting.mode == WAIT_IN_STREAM)
        plan.waiting.mode = WAIT_BRIEFLY_FIRST;
    return plan;
}

/*
 * One end of a message may be captured and the other not, so both go by the eager plan. Only the kernel codes
 * messages, so they stay exact where that plan has the copy engines move them.
 */
enum slot_format plan_format_for_message(shmccl_dtype dtype, uint64_t bytes, int rank, int peer, int size,
                                         const struct fabric *fabric, const struct settings *settings)
{
    if (settings->wire == FORMAT_EXACT)
        return FORMAT_EXACT;
    enum route route = plan_choose_for_messages(size, fabric, settings, false).route;
    bool is_mapped = route == ROUTE_MAPPED || (route == ROUTE_P2P && !(fabric->p2p[rank] & rank_bit(peer)));
    return wire_choose((struct call_kind){COLLECTIVE_BROADCAST, .dtype = dtype}, is_mapped ? bytes : 0, size,
                       fabric, settings);
}

/* Whether the range's largest call with less input than `below` is LL. If so, its smaller calls are too. */
static bool is_range_ll_below(const struct tuned_range *range, size_t below, int size,
                              const struct settings *settings)
{
    size_t count = (below - 1) / (collective_traits[range->collective].input.per_rank ? size : 1);
    struct signature signature = {.kind = {.collective = range->collective, .dtype = SHMCCL_UINT8},
                                  .count = smaller(count, range->most_bytes / size)};
    return plan_choose(&signature, size, NULL, settings).is_ll;
}

/* The ranges of all-reduce end at powers of two. Those of the collectives with shards may end at any count.
 */
size_t plan_ll_below(int size, const struct settings *settings)
{
    struct signature signature = {.kind = {.collective = COLLECTIVE_ALL_REDUCE, .dtype = SHMCCL_UINT8}};
    size_t below = 0;
    while (plan_choose(&signature, size, NULL, settings).is_ll) {
        below = signature.count + 1;
        signature.count = larger(1, 2 * signature.count);
    }
    for (int index = 0; index < settings->tuning.count; index++) {
        const struct tuned_range *range = &settings->tuning.ranges[index];
        while (below > 0 && range->is_on_host && range->collective != COLLECTIVE_ALL_REDUCE &&
               !is_range_ll_below(range, below, size, settings))
            below = below > 1 ? divide_up(below, 2) : 0;
    }
    return below;
}

struct phrase plan_describe(const struct plan *plan)
{
    return phrase_format("%s over %s%s%s, because %s%s%s", algorithm_names[plan->algorithm],
                         plan->route == ROUTE_AUTO ? "host" : route_names[plan->route],
                         plan->format ? " as " : "", plan->format ? format_names[plan->format] : "",
                         plan->algorithm_reason, plan->route_reason ? "; " : "",
                         plan->route_reason ? plan->route_reason : "");
}
