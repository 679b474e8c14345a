#include "support/algorithms.h"

#include "plan/recipes.h"

/* ALGORITHM_COUNT after the last. */
static enum algorithm algorithm_at(int index)
{
    enum algorithm algorithm = 0;
    for (; algorithm < ALGORITHM_COUNT; algorithm++) {
        const struct recipe *recipe = recipe_find(COLLECTIVE_ALL_REDUCE, algorithm, 2);
        if (recipe && !recipe->has_reducers && index-- == 0)
            break;
    }
    return algorithm;
}

int algorithm_count(void)
{
    int count = 0;
    while (algorithm_at(count) < ALGORITHM_COUNT)
        count++;
    return count;
}

const char *algorithm_name(int index)
{
    return algorithm_names[algorithm_at(index)];
}

bool algorithm_keeps_rank_order(int index)
{
    return !recipe_find(COLLECTIVE_ALL_REDUCE, algorithm_at(index), 2)->forms_partial_sums;
}
