#include "plan/planner.h"

#include "plan/chunking.h"
#include "plan/recipes.h"

/* docs/performance.md explains these. In oneshot a rank reads the message once for each rank. */
#define HOST_LL_READ_BYTES (32 * KIB)
#define GPU_LL_READ_BYTES (32 * KIB)
#define GPU_ONESHOT_READ_BYTES (256 * KIB)
#define COPY_ENGINE_BYTES_PER_RANK (512 * KIB)

struct query {
    struct call_kind kind;
    uint64_t bytes; /* of the larger buffer; unknown to an uneven all-to-all, which counts as large */
    int size;
    const struct fabric *fabric;
    const struct settings *settings;
};

static bool all_pairs_have_p2p(const struct query *query)
{
    for (int rank = 0; rank < query->size; rank++)
        if ((query->fabric->p2p[rank] | rank_bit(rank)) != all_ranks(query->size))
            return false;
    return true;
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

/* Whether the mapped or the memcpy route is proven, and no other is forced. */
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
    return recipe->uses_neighbours_only ? ring_has_p2p(query) : all_pairs_have_p2p(query);
}

static bool can_serve(const struct query *query, enum algorithm algorithm)
{
    const struct recipe *recipe = recipe_of(query, algorithm);
    /* Only raw inputs can be scaled by their own rank's factor. */
    if (!recipe || (recipe->forms_partial_sums && query->kind.op == OP_SCALED_SUM))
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

static bool is_ll(const struct query *query, uint64_t input_bytes)
{
    const struct settings *settings = query->settings;
    if (query->kind.is_uneven || !allows(settings->algorithm, ALGORITHM_ONESHOT) ||
        (settings->piece && input_bytes > settings->piece))
        return false;
    if (!query->fabric)
        return input_bytes <= HOST_LL_BYTES && input_bytes * query->size <= HOST_LL_READ_BYTES;
    return query->kind.collective == COLLECTIVE_ALL_REDUCE && may_take(query, ROUTE_MAPPED) &&
           input_bytes <= GPU_LL_BYTES && input_bytes * query->size <= GPU_LL_READ_BYTES;
}

static enum algorithm choose_algorithm(const struct query *query, const char **reason)
{
    const struct settings *settings = query->settings;
    *reason = "SHMCCL_ALGO asks for it";
    if (settings->algorithm != ALGORITHM_AUTO && can_serve(query, settings->algorithm))
        return settings->algorithm;

    if (query->fabric && !query->fabric->is_staged) {
        bool is_small = query->bytes <= GPU_ONESHOT_READ_BYTES / query->size;
        *reason = is_small ? "one hop is quickest for a small message" : "two GPUs need only one hop";
        if ((is_small || query->size <= 2) && can_serve(query, ALGORITHM_ONESHOT))
            return ALGORITHM_ONESHOT;

        *reason = "the message is large and each link of a ring carries it only to a neighbour";
        if (!is_small && can_serve(query, ALGORITHM_RING) && !would_round_twice(query, ALGORITHM_RING) &&
            allows(settings->route, ROUTE_P2P) && has_p2p_for(query, recipe_of(query, ALGORITHM_RING)))
            return ALGORITHM_RING;
    }
    *reason = "it writes each byte only once";
    return ALGORITHM_DIRECT;
}

static enum route choose_route(const struct query *query, const struct recipe *recipe, const char **reason)
{
    enum route forced = query->settings->route;
    bool has_p2p = has_p2p_for(query, recipe);
    bool is_captured = query->kind.is_captured;
    *reason = forced == ROUTE_STAGED ? "SHMCCL_ROUTE asks for the route" : "no other route is proven";
    if (query->fabric->is_staged)
        return ROUTE_STAGED;
    *reason = "copy engines feed the CPU";
    if (recipe->has_reducers)
        return ROUTE_MEMCPY;
    *reason = "SHMCCL_ROUTE asks for the route";
    if (!fabric_has_dropped(query->fabric, forced) &&
        (forced == ROUTE_MAPPED || (forced == ROUTE_P2P && has_p2p) ||
         (forced == ROUTE_MEMCPY && !is_captured)))
        return forced;
    *reason = "P2P is proven for every pair that it uses";
    if (has_p2p)
        return ROUTE_P2P;

    *reason = "P2P is missing and the mapped route was dropped";
    if (fabric_has_dropped(query->fabric, ROUTE_MAPPED))
        return ROUTE_MEMCPY;
    if (fabric_has_dropped(query->fabric, ROUTE_MEMCPY))
        *reason = "P2P is missing and the memcpy route was dropped";
    else if (is_captured)
        *reason = "P2P is missing and a graph cannot replay the copy engines' waits";
    else if (!query->fabric->has_stream_waits)
        *reason = "P2P is missing and the driver has no stream waits to pace copy engines";
    else if (query->fabric->is_short_of_memory)
        *reason = "P2P is missing and there is too little shared memory for large copies";
    else if (query->bytes < COPY_ENGINE_BYTES_PER_RANK * query->size)
        *reason = "P2P is missing and one kernel starts sooner than many copies";
    else {
        *reason = "P2P is missing and copy engines move large messages without SMs";
        return ROUTE_MEMCPY;
    }
    return ROUTE_MAPPED;
}

static struct plan choose(const struct query *query, uint64_t input_bytes)
{
    struct plan plan = {.algorithm = ALGORITHM_ONESHOT,
                        .route = query->fabric ? ROUTE_MAPPED : ROUTE_AUTO,
                        .is_ll = query->kind.collective == COLLECTIVE_BARRIER || is_ll(query, input_bytes),
                        .algorithm_reason = "the data is small enough to travel with its flag"};
    if (!plan.is_ll)
        plan.algorithm = choose_algorithm(query, &plan.algorithm_reason);
    if (!plan.is_ll && query->fabric)
        plan.route = choose_route(query, recipe_of(query, plan.algorithm), &plan.route_reason);
    if (query->fabric)
        plan.waiting = fabric_choose_waiting(query->fabric, query->size, query->settings, plan.route,
                                             query->kind.is_captured);
    plan.chunks = chunk_limits_for(plan.route, query->kind.collective, query->settings->piece);
    return plan;
}

/* The range of SHMCCL_TUNE for the call, or NULL. */
static const struct tuned_range *find_range(const struct query *query)
{
    const struct tuning *tuning = &query->settings->tuning;
    for (int index = 0; index < tuning->count && query->kind.collective == COLLECTIVE_ALL_REDUCE; index++) {
        const struct tuned_range *range = &tuning->ranges[index];
        /* Two ranks have no partial sum to round. */
        if (range->is_on_host == !query->fabric && query->bytes <= range->most_bytes)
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
    tuned.route = settings->route ? settings->route : range->route;
    tuned.piece = settings->piece ? settings->piece : range->piece;
    query.settings = &tuned;
    struct plan plan = choose(&query, query.bytes);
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
    uint64_t input_bytes = traits->input.per_rank ? bytes * size : bytes;
    if (!query.kind.is_uneven)
        query.bytes = traits->output.per_rank ? bytes * size : input_bytes;
    else
        query.bytes = kind_has_common_length(query.kind) ? bytes : UINT64_MAX;
    const struct tuned_range *range = find_range(&query);
    return range ? choose_tuned(query, range) : choose(&query, input_bytes);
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
    if (has_copies && !is_captured) {
        plan.route = fabric->is_staged ? ROUTE_STAGED : ROUTE_MEMCPY;
        plan.waiting = (struct waiting){WAIT_ON_HOST, UINT64_MAX};
        return plan;
    }
    plan.route = has_copies || forced == ROUTE_MAPPED ? ROUTE_MAPPED : ROUTE_P2P;
    plan.waiting = fabric_choose_waiting(fabric, size, settings, plan.route, is_captured);
    if (plan.waiting.mode == WAIT_IN_STREAM)
        plan.waiting.mode = WAIT_BRIEFLY_FIRST;
    return plan;
}

/* Only all-reduce is subject to SHMCCL_TUNE, whose ranges end at powers of two. */
size_t plan_ll_below(int size, const struct settings *settings)
{
    struct signature signature = {.kind = {.collective = COLLECTIVE_ALL_REDUCE, .dtype = SHMCCL_UINT8}};
    size_t below = 0;
    while (plan_choose(&signature, size, NULL, settings).is_ll) {
        below = signature.count + 1;
        signature.count = larger(1, 2 * signature.count);
    }
    return below;
}

struct phrase plan_describe(const struct plan *plan)
{
    return phrase_format("%s over %s, because %s%s%s", algorithm_names[plan->algorithm],
                         plan->route == ROUTE_AUTO ? "host" : route_names[plan->route],
                         plan->algorithm_reason, plan->route_reason ? "; " : "",
                         plan->route_reason ? plan->route_reason : "");
}
