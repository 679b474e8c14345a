#include "monitor/profile.h"

_Static_assert((int)OPERATION_ALL_TO_ALL_V == (int)COLLECTIVE_COUNT, "each collective has its rows");

/* Entries are taken in order and never freed, so two processes that add one key find the same entry. */
struct profile_rank *profile_find_rank(struct profile *profile, uint64_t key)
{
    for (struct profile_rank *rank = profile->ranks; key && rank < profile->ranks + PROFILE_RANKS; rank++) {
        uint64_t found = atomic_load(&rank->key);
        if (found == 0 && atomic_compare_exchange_strong(&rank->key, &found, key))
            return rank;
        if (found == key)
            return rank;
    }
    return NULL;
}

void profile_name_rank(struct profile_rank *rank, uint64_t name)
{
    uint64_t old = atomic_load(&rank->name);
    while (old >> 56 < name >> 56 && !atomic_compare_exchange_weak(&rank->name, &old, name))
        continue;
}

static void move_figures(_Atomic uint64_t *from, _Atomic uint64_t *to, int count)
{
    for (int index = 0; index < count; index++)
        if (atomic_load_explicit(&from[index], memory_order_relaxed))
            figure_add(&to[index], atomic_exchange(&from[index], 0));
}

void profile_move(struct profile *from, struct profile *to)
{
    for (int row = 0; row < PROFILE_ROWS; row++)
        move_figures(from->rows[row], to->rows[row], ROW_FIGURE_COUNT);
    for (struct profile_rank *rank = from->ranks; rank < from->ranks + PROFILE_RANKS; rank++) {
        struct profile_rank *target = profile_find_rank(to, rank->key);
        if (!target)
            continue;
        profile_name_rank(target, rank->name);
        move_figures(rank->figures, target->figures, RANK_FIGURE_COUNT);
    }
}

uint64_t collective_bytes(const struct signature *signature, int size)
{
    struct call_kind kind = signature->kind;
    const struct collective_traits *traits = &collective_traits[kind.collective];
    if (kind.collective == COLLECTIVE_BARRIER)
        return 0;
    bool counts_one_shard = !kind.is_uneven && (traits->input.per_rank || traits->output.per_rank);
    return signature->count * dtype_size(kind.dtype) * (counts_one_shard ? size : 1);
}

int collective_row(const struct signature *signature, int size)
{
    if (signature->kind.collective >= COLLECTIVE_COUNT || signature->kind.dtype >= DTYPE_COUNT)
        return -1;
    if (!kind_has_common_length(signature->kind))
        return OPERATION_ALL_TO_ALL_V * SIZE_RANGES;
    return (int)signature->kind.collective * SIZE_RANGES + size_range_of(collective_bytes(signature, size));
}

struct call_count collective_count(const struct call *call, int rank, int size)
{
    struct call_count count = {.calls = rank == 0, .row = (uint32_t)collective_row(&call->signature, size)};
    if (kind_has_common_length(call->signature.kind)) {
        count.bytes = rank == 0 ? collective_bytes(&call->signature, size) : 0;
        return count;
    }
    for (int peer = 0; peer < size; peer++)
        count.bytes += call->inputs[peer].bytes;
    count.bytes /= size;
    return count;
}
