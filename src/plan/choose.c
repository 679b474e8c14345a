#include "plan/choose.h"

#include "plan/recipes.h"
#include "plan/tuning.h"

#include <string.h>

/* docs/performance.md explains these. In oneshot a rank reads the message once for each rank. */
#define HOST_LL_READ_BYTES (32 * KIB)
#define GPU_LL_READ_BYTES (32 * KIB)
#define GPU_ONESHOT_READ_BYTES (256 * KIB)
#define COPY_ENGINE_BYTES_PER_RANK (512 * KIB)

struct question {
    union call_kind kind;
    uint64_t bytes; /* of the larger buffer; unknown to an uneven all-to-all, which counts as large */
    int size;
    const struct fabric *fabric;
    const struct settings *settings;
};

static bool all_pairs_have_p2p(const struct question *question)
{
    for (int rank = 0; rank < question->size; rank++)
        if ((question->fabric->p2p[rank] | rank_bit(rank)) != all_ranks(question->size))
            return false;
    return true;
}

static bool ring_has_p2p(const struct question *question)
{
    const uint8_t *ring = question->fabric->ring;
    for (int place = 0; place < question->size && question->size > 1; place++)
        if (!(question->fabric->p2p[ring[place]] & rank_bit(ring[(place + 1) % question->size])))
            return false;
    return true;
}

static bool allows(uint64_t setting, uint64_t value)
{
    return setting == 0 || setting == value;
}

/* Whether the mapped or the memcpy route is proven, and no other is forced. */
static bool may_take(const struct question *question, enum route route)
{
    const struct fabric *fabric = question->fabric;
    enum route forced = question->settings->route;
    return !fabric->is_staged && !fabric_has_dropped(fabric, route) &&
           (allows(forced, route) || fabric_has_dropped(fabric, forced));
}

static bool can_serve(const struct question *question, enum algorithm algorithm)
{
    /* A ring's hops add to partial sums, and only raw inputs can be scaled by their own rank's factor. */
    if (algorithm == ALGORITHM_RING && question->kind.is.op == OP_SCALED_SUM)
        return false;
    /* The CPU's threads must hear of each call from the host, as the copy engines must. */
    if (algorithm == ALGORITHM_CPU &&
        (!question->fabric || question->kind.is.is_captured || !may_take(question, ROUTE_MEMCPY)))
        return false;
    return recipe_find(question->kind.is.collective, algorithm, question->size);
}

static bool is_ll(const struct question *question, uint64_t input_bytes)
{
    const struct settings *settings = question->settings;
    if (question->kind.is.is_uneven || !allows(settings->algorithm, ALGORITHM_ONESHOT) ||
        (settings->piece && input_bytes > settings->piece))
        return false;
    if (!question->fabric)
        return input_bytes <= HOST_LL_BYTES && input_bytes * question->size <= HOST_LL_READ_BYTES;
    return question->kind.is.collective == COLLECTIVE_ALL_REDUCE && may_take(question, ROUTE_MAPPED) &&
           input_bytes <= GPU_LL_BYTES && input_bytes * question->size <= GPU_LL_READ_BYTES;
}

static enum algorithm choose_algorithm(const struct question *question, const char **reason)
{
    const struct settings *settings = question->settings;
    *reason = "SHMCCL_ALGO asks for it";
    if (settings->algorithm != ALGORITHM_AUTO && can_serve(question, settings->algorithm))
        return settings->algorithm;

    if (question->fabric && !question->fabric->is_staged) {
        bool is_small = question->bytes <= GPU_ONESHOT_READ_BYTES / question->size;
        *reason = is_small ? "one hop is quickest for a small message" : "two GPUs need only one hop";
        if ((is_small || question->size <= 2) && can_serve(question, ALGORITHM_ONESHOT))
            return ALGORITHM_ONESHOT;

        bool would_round_twice = collective_traits[question->kind.is.collective].reduces &&
                                 dtype_is_narrow(question->kind.is.dtype);
        *reason = "the message is large and each link of a ring carries it only to a neighbour";
        if (!is_small && !would_round_twice && allows(settings->route, ROUTE_P2P) && ring_has_p2p(question) &&
            can_serve(question, ALGORITHM_RING))
            return ALGORITHM_RING;
    }
    *reason = "it writes each byte only once";
    return ALGORITHM_DIRECT;
}

static enum route choose_route(const struct question *question, enum algorithm algorithm, const char **reason)
{
    enum route forced = question->settings->route;
    bool has_p2p = algorithm == ALGORITHM_RING ? ring_has_p2p(question) : all_pairs_have_p2p(question);
    bool is_captured = question->kind.is.is_captured;
    *reason = forced == ROUTE_STAGED ? "SHMCCL_ROUTE asks for the route" : "no other route is proven";
    if (question->fabric->is_staged)
        return ROUTE_STAGED;
    *reason = "copy engines feed the CPU";
    if (algorithm == ALGORITHM_CPU)
        return ROUTE_MEMCPY;
    *reason = "SHMCCL_ROUTE asks for the route";
    if (!fabric_has_dropped(question->fabric, forced) &&
        (forced == ROUTE_MAPPED || (forced == ROUTE_P2P && has_p2p) ||
         (forced == ROUTE_MEMCPY && !is_captured)))
        return forced;
    *reason = "P2P is proven for every pair that it uses";
    if (has_p2p)
        return ROUTE_P2P;

    *reason = "P2P is missing and the mapped route was dropped";
    if (fabric_has_dropped(question->fabric, ROUTE_MAPPED))
        return ROUTE_MEMCPY;
    if (fabric_has_dropped(question->fabric, ROUTE_MEMCPY))
        *reason = "P2P is missing and the memcpy route was dropped";
    else if (is_captured)
        *reason = "P2P is missing and a graph cannot replay the copy engines' waits";
    else if (!question->fabric->has_stream_waits)
        *reason = "P2P is missing and the driver has no stream waits to pace copy engines";
    else if (question->fabric->is_short_of_memory)
        *reason = "P2P is missing and there is too little shared memory for large copies";
    else if (question->bytes < COPY_ENGINE_BYTES_PER_RANK * question->size)
        *reason = "P2P is missing and one kernel starts sooner than many copies";
    else {
        *reason = "P2P is missing and copy engines move large messages without SMs";
        return ROUTE_MEMCPY;
    }
    return ROUTE_MAPPED;
}

/* The range of SHMCCL_TUNE for an all-reduce; all zero if there is none. */
static struct tuned_range find_range(const struct signature *signature, int size, bool is_on_host,
                                     uint64_t tuning)
{
    shmccl_dtype dtype = signature->kind.is.dtype;
    for (int index = 0; index < TUNING_RANGES; index++) {
        struct tuned_range range = tuning_range(tuning, index);
        if (range.is_on_host != is_on_host || signature->count * dtype_size(dtype) > range.most_bytes)
            continue;
        /* A gain in speed is no reason to round twice. */
        if (range.algorithm == ALGORITHM_RING && dtype_is_narrow(dtype) && size > 2)
            break;
        return range;
    }
    return (struct tuned_range){0};
}

/* The range stands in for those of SHMCCL_ALGO, SHMCCL_ROUTE and SHMCCL_PIECE that are not set. */
static struct plan choose_tuned(const struct signature *signature, int size, const struct fabric *fabric,
                                const struct settings *settings)
{
    struct tuned_range range = find_range(signature, size, !fabric, settings->tuning);
    struct settings tuned = *settings;
    tuned.tuning = 0;
    tuned.algorithm = settings->algorithm ? settings->algorithm : range.algorithm;
    tuned.route = settings->route ? settings->route : range.route;
    tuned.piece = settings->piece ? settings->piece : range.piece;
    struct plan plan = plan_choose(signature, size, fabric, &tuned);
    plan.piece = settings->piece ? 0 : range.piece;
    if (!settings->algorithm && plan.algorithm == range.algorithm)
        plan.algorithm_reason = "SHMCCL_TUNE asks for it";
    if (!settings->route && plan.route_reason && plan.route == range.route)
        plan.route_reason = "SHMCCL_TUNE asks for the route";
    return plan;
}

struct plan plan_choose(const struct signature *signature, int size, const struct fabric *fabric,
                        const struct settings *settings)
{
    if (settings->tuning && signature->kind.is.collective == COLLECTIVE_ALL_REDUCE)
        return choose_tuned(signature, size, fabric, settings);
    struct question question = {
        .kind = signature->kind, .size = size, .fabric = fabric, .settings = settings};
    const struct collective_traits *traits = &collective_traits[question.kind.is.collective];
    uint64_t bytes = signature->count * dtype_size(question.kind.is.dtype);
    uint64_t input_bytes = traits->input.per_rank ? bytes * size : bytes;
    if (!question.kind.is.is_uneven)
        question.bytes = traits->output.per_rank ? bytes * size : input_bytes;
    else
        question.bytes = question.kind.is.collective == COLLECTIVE_ALL_TO_ALL ? UINT64_MAX : bytes;

    if (question.kind.is.collective == COLLECTIVE_BARRIER || is_ll(&question, input_bytes))
        return (struct plan){.algorithm = ALGORITHM_ONESHOT,
                             .route = fabric ? ROUTE_MAPPED : ROUTE_AUTO,
                             .is_ll = true,
                             .algorithm_reason = "the data is small enough to travel with its flag"};
    struct plan plan = {0};
    plan.algorithm = choose_algorithm(&question, &plan.algorithm_reason);
    if (fabric)
        plan.route = choose_route(&question, plan.algorithm, &plan.route_reason);
    return plan;
}

/* Only all-reduce is subject to SHMCCL_TUNE, whose ranges end at powers of two. */
size_t plan_ll_below(int size, const struct settings *settings)
{
    struct signature signature = {.kind.is = {.collective = COLLECTIVE_ALL_REDUCE, .dtype = SHMCCL_UINT8}};
    size_t below = 0;
    while (plan_choose(&signature, size, NULL, settings).is_ll) {
        below = signature.count + 1;
        signature.count = larger(1, 2 * signature.count);
    }
    return below;
}

struct phrase plan_describe(const struct plan *plan)
{
    struct phrase phrase;
    struct text text = text_over(phrase.text, sizeof phrase.text);
    text_add(&text, "%s over %s, because %s", algorithm_names[plan->algorithm],
             plan->route == ROUTE_AUTO ? "host" : route_names[plan->route], plan->algorithm_reason);
    if (plan->route_reason)
        text_add(&text, "; %s", plan->route_reason);
    return phrase;
}

void fabric_describe_faults(const struct fabric *fabric, struct text *text)
{
    const char *mapped = fabric->faults[ROUTE_MAPPED].text;
    const char *copies = fabric->faults[ROUTE_MEMCPY].text;
    if (*mapped && strcmp(mapped, copies) == 0) {
        text_add(text, "the mapped and memcpy routes are dropped, because %s", mapped);
        return;
    }
    if (*mapped)
        text_add(text, "the mapped route is dropped, because %s%s", mapped, *copies ? "; " : "");
    if (*copies)
        text_add(text, "the memcpy route is dropped, because %s", copies);
}
