#include "tools/tune/pick.h"

#include "base/numbers.h"

#include <math.h>

/* Penalties, as logarithms of a ratio of times: 5% for each size off the default, and 5% for each range. */
#define COST_OF_LEAVING_DEFAULT 0.05
#define COST_OF_A_RANGE 0.05

/* The winner at this size is taken for all larger ones. A winner at a smaller size is not. */
#define LARGE_BYTES (64 * MIB)

struct picking {
    double cost;
    int picks[MOST_TUNED_SIZES];
};

static double cost_of(const struct scores *scores, int candidate, int first, int end)
{
    double cost = COST_OF_A_RANGE;
    for (int size = first; size < end; size++) {
        double seconds = scores->seconds[candidate][size];
        cost += seconds > 0 ? log(seconds) + (candidate ? COST_OF_LEAVING_DEFAULT : 0) : INFINITY;
    }
    return cost;
}

/* The cheapest choice for the sizes from `first` on, with at most `ranges` ranges, by exhaustive search. */
static struct picking pick_from(const struct scores *scores, int first, int ranges)
{
    struct picking best = {.cost = first == scores->size_count ? 0 : INFINITY};
    for (int end = first + 1; end <= scores->size_count && ranges > 0; end++) {
        struct picking rest = pick_from(scores, end, ranges - 1);
        for (int candidate = 0; candidate < scores->candidate_count; candidate++) {
            double cost = cost_of(scores, candidate, first, end) + rest.cost;
            if (cost >= best.cost)
                continue;
            best = rest;
            best.cost = cost;
            for (int size = first; size < end; size++)
                best.picks[size] = candidate;
        }
    }
    return best;
}

struct tuning pick_ranges(const struct scores *scores, int most_ranges, int picks[MOST_TUNED_SIZES])
{
    struct picking best = pick_from(scores, 0, most_ranges);
    struct tuning tuning = {0};
    for (int size = 0; size < scores->size_count; size++) {
        picks[size] = best.picks[size];
        bool is_last = size + 1 == scores->size_count;
        /* Sizes beyond the last range get the library's own choice anyway. */
        if (is_last ? picks[size] == 0 : picks[size] == best.picks[size + 1])
            continue;
        struct tuned_range range = scores->candidates[picks[size]];
        range.most_bytes =
            is_last && scores->sizes[size] >= LARGE_BYTES ? UINT64_MAX : 2 * scores->sizes[size];
        tuning.ranges[tuning.count++] = range;
    }
    return tuning;
}

struct tuning pick_tuning(const struct scores scores[TUNED_COLLECTIVE_COUNT],
                          int picks[TUNED_COLLECTIVE_COUNT][MOST_TUNED_SIZES])
{
    for (int most_ranges = TUNING_RANGES;; most_ranges--) {
        struct tuning all = {0};
        for (int which = 0; which < TUNED_COLLECTIVE_COUNT; which++) {
            struct tuning one =
                pick_ranges(&scores[which], which ? most_ranges : TUNING_RANGES, picks[which]);
            for (int index = 0; index < one.count; index++) {
                one.ranges[index].collective = tuned_collectives[which];
                all.ranges[all.count++] = one.ranges[index];
            }
        }
        if (tuning_fits(&all))
            return all;
    }
}
