/*
 * A recipe that the library does not have: an all-reduce up and down a binary tree, with partial sums and a
 * relay from slot to slot. The programs of this folder are linked with --wrap=recipe_find, and find it as the
 * ring.
 */
#include "plan/recipes.h"

enum {
    SLOT_UP,
    SLOT_DOWN
};

static int depth_of(int rank)
{
    return 31 - __builtin_clz(rank + 1);
}

static void tree_all_reduce(struct draft *draft)
{
    int rank = draft->rank;
    int height = depth_of(draft->size - 1);
    struct step *sum = draft_step(draft, height - depth_of(rank), INPUT(0));
    draft_read(draft, INPUT(0));
    for (int child = 2 * rank + 1; child <= 2 * rank + 2 && child < draft->size; child++)
        draft_read(draft, PEER_SLOT(child, SLOT_UP));
    sum->finishes = rank == 0;
    sum->reduces = sum->finishes || sum->source_count > 1;
    if (rank == 0) {
        draft_write(draft, OWN_SLOT(SLOT_DOWN), OUTPUT(0));
        return;
    }
    draft_write(draft, OWN_SLOT(SLOT_UP), NO_OPERAND);

    struct operand result = PEER_SLOT((rank - 1) / 2, SLOT_DOWN);
    if (2 * rank + 1 < draft->size) {
        draft_step(draft, height + depth_of(rank), OUTPUT(0));
        draft_read(draft, result);
        draft_write(draft, OWN_SLOT(SLOT_DOWN), NO_OPERAND);
    }
    draft_step(draft, height + depth_of(rank), OUTPUT(0));
    draft_read(draft, result);
    draft_write(draft, NO_OPERAND, OUTPUT(0));
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
__typeof__(recipe_find) __real_recipe_find, __wrap_recipe_find;

const struct recipe *__wrap_recipe_find(enum collective collective, enum algorithm algorithm, int size)
{
    static const struct recipe tree = {tree_all_reduce, .forms_partial_sums = true};
    bool is_replaced = collective == COLLECTIVE_ALL_REDUCE && algorithm == ALGORITHM_RING;
    return is_replaced ? &tree : __real_recipe_find(collective, algorithm, size);
}
// NOLINTEND(bugprone-reserved-identifier)
