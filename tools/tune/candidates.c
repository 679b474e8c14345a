#include "tools/tune/candidates.h"

#include "plan/planner.h"
#include "plan/recipes.h"
#include "tools/common/loop/operation.h"

#include <string.h>

struct job {
    int ranks;
    const struct fabric *fabric;
    const struct settings *settings;
};

struct tuning candidate_tuning(struct tuned_range candidate)
{
    struct tuning tuning = {.count = TUNED_COLLECTIVE_COUNT};
    for (int which = 0; which < TUNED_COLLECTIVE_COUNT; which++) {
        tuning.ranges[which] = candidate;
        tuning.ranges[which].collective = tuned_collectives[which];
    }
    return tuning;
}

struct phrase candidate_name(const struct tuned_range *candidate)
{
    struct phrase name;
    struct text text = text_over(name.text, sizeof name.text);
    if (candidate->algorithm == ALGORITHM_AUTO)
        return (struct phrase){"the default"};
    text_add(&text, "%s over %s", algorithm_names[candidate->algorithm],
             candidate->is_on_host ? "host" : route_names[candidate->route]);
    if (candidate->piece)
        text_add(&text, ", pieces of %s", phrase_bytes(candidate->piece).text);
    return name;
}

static struct plan plan_under(const struct job *job, struct tuned_range candidate,
                              const struct signature *call)
{
    struct settings settings = *job->settings;
    settings.tuning = candidate_tuning(candidate);
    return plan_choose(call, job->ranks, job->fabric, &settings);
}

/* Chunk sizes make no difference to LL, nor to a shard that each of them holds whole. */
static bool run_alike(const struct job *job, const struct signature *call, const struct plan *one,
                      const struct plan *other)
{
    if (one->algorithm != other->algorithm || one->route != other->route || one->is_ll != other->is_ll)
        return false;
    if (one->is_ll || memcmp(&one->chunks, &other->chunks, sizeof one->chunks) == 0)
        return true;
    bool is_split = recipe_find(call->kind.collective, one->algorithm, job->ranks)->splits_buffer;
    uint64_t shard = divide_up(call->count * sizeof(float), is_split ? job->ranks : 1);
    return shard <= smaller(one->chunks.least, other->chunks.least);
}

/* A candidate serves a size if the library would follow it, and its chunk is no larger than the message. */
static int find_timed_as(const struct job *job, const struct contest *contest, int which, int candidate,
                         int size)
{
    const struct scores *scores = &contest->scores[which];
    struct tuned_range range = scores->candidates[candidate];
    struct operation operation = {.collective = tuned_collectives[which], .dtype = SHMCCL_FLOAT32};
    operation_resize(&operation, scores->sizes[size], job->ranks);
    struct signature call = {.kind = {.collective = operation.collective, .dtype = operation.dtype},
                             .count = operation.count};
    struct plan plan = plan_under(job, range, &call);
    if (candidate > 0 &&
        (plan.algorithm != range.algorithm || plan.route != range.route || range.piece > scores->sizes[size]))
        return NOT_SERVED;
    for (int earlier = 0; earlier < candidate; earlier++) {
        if (contest->timed_as[which][earlier][size] != earlier)
            continue;
        struct plan other = plan_under(job, scores->candidates[earlier], &call);
        if (run_alike(job, &call, &plan, &other))
            return earlier;
    }
    return candidate;
}

static void consider(const struct job *job, struct contest *contest, struct tuned_range range)
{
    int candidate = contest->scores->candidate_count;
    bool serves_any = false;
    for (int which = 0; which < TUNED_COLLECTIVE_COUNT; which++) {
        contest->scores[which].candidates[candidate] = range;
        for (int size = 0; size < contest->scores->size_count; size++) {
            int timed_as = find_timed_as(job, contest, which, candidate, size);
            contest->timed_as[which][candidate][size] = timed_as;
            contest->sample_count += timed_as == candidate;
            serves_any |= timed_as != NOT_SERVED;
        }
    }
    for (int which = 0; which < TUNED_COLLECTIVE_COUNT; which++)
        contest->scores[which].candidate_count += serves_any;
}

/* Without P2P, an algorithm for pairs only adds hops to direct. */
static bool is_worth_trying(const struct job *job, struct tuned_range range)
{
    const struct recipe *recipe = recipe_find(COLLECTIVE_ALL_REDUCE, range.algorithm, job->ranks);
    return range.is_on_host == (range.route == ROUTE_AUTO) &&
           !(recipe && recipe->uses_pairs && range.route != ROUTE_P2P);
}

void candidates_list(struct contest *contest, int ranks, const struct fabric *fabric,
                     const struct settings *settings)
{
    /* ROUTE_AUTO stands for the host. A chunk size of 0 is the library's default. */
    static const uint32_t pieces[TUNED_ROUTE_COUNT][4] = {[ROUTE_AUTO] = {0, 16 * KIB, 32 * KIB, 256 * KIB},
                                                          [ROUTE_P2P] = {0, 4 * KIB, 16 * KIB, 64 * KIB},
                                                          [ROUTE_MAPPED] = {0, 4 * KIB, 16 * KIB, 64 * KIB},
                                                          [ROUTE_MEMCPY] = {0, 256 * KIB, 1 * MIB, 4 * MIB},
                                                          [ROUTE_MIXED] = {0, 256 * KIB, 1 * MIB, 4 * MIB}};
    _Static_assert(ALGORITHM_COUNT * (TUNED_ROUTE_COUNT - 1) * LENGTH_OF(*pieces) <= MOST_CANDIDATES,
                   "all fit");
    const struct job job = {ranks, fabric, settings};
    struct tuned_range range = {.most_bytes = UINT64_MAX, .is_on_host = !fabric};
    consider(&job, contest, range);
    for (range.algorithm = ALGORITHM_AUTO + 1; range.algorithm < ALGORITHM_COUNT; range.algorithm++) {
        for (range.route = 0; range.route < TUNED_ROUTE_COUNT; range.route++) {
            for (size_t index = 0; index < LENGTH_OF(*pieces) && is_worth_trying(&job, range); index++) {
                range.piece = pieces[range.route][index];
                consider(&job, contest, range);
            }
        }
    }
}
