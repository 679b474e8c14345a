#include "base/free_list.h"

/* An entry has the offset above the length, as 32 bits each of these units. No page is smaller. */
#define UNIT_BYTES 4096

static uint64_t entry_of(struct extent extent)
{
    return extent.bytes ? extent.offset / UNIT_BYTES << 32 | extent.bytes / UNIT_BYTES : 0;
}

static struct extent extent_of(uint64_t entry)
{
    return (struct extent){(entry >> 32) * UNIT_BYTES, (entry & UINT32_MAX) * UNIT_BYTES};
}

static bool replace(struct free_list *free_list, int index, struct extent old, struct extent new)
{
    return atomic_compare_exchange_strong(&free_list->entries[index], &(uint64_t){entry_of(old)},
                                          entry_of(new));
}

bool free_list_take(struct free_list *free_list, uint64_t bytes, struct extent *extent)
{
    for (;;) {
        int best_index = -1;
        struct extent best = {0, UINT64_MAX};
        for (int index = 0; index < FREE_LIST_ENTRIES; index++) {
            struct extent candidate = extent_of(atomic_load(&free_list->entries[index]));
            if (candidate.bytes > 0 && candidate.bytes >= bytes && candidate.bytes < best.bytes) {
                best_index = index;
                best = candidate;
            }
        }
        if (best_index < 0)
            return false;
        if (replace(free_list, best_index, best, (struct extent){best.offset + bytes, best.bytes - bytes})) {
            *extent = (struct extent){best.offset, bytes};
            return true;
        }
    }
}

static void insert(struct free_list *free_list, struct extent extent)
{
    for (int index = 0; index < FREE_LIST_ENTRIES; index++)
        if (replace(free_list, index, (struct extent){0}, extent))
            return;
}

/*
 * False if no two free extents are adjacent. The smaller one leaves the list and the larger grows in its
 * entry, so a rank that searches meanwhile still finds the larger, and does not grow the file.
 */
static bool try_to_coalesce(struct free_list *free_list)
{
    for (int large_index = 0; large_index < FREE_LIST_ENTRIES; large_index++) {
        struct extent large = extent_of(atomic_load(&free_list->entries[large_index]));
        for (int small_index = 0; small_index < FREE_LIST_ENTRIES && large.bytes > 0; small_index++) {
            struct extent small = extent_of(atomic_load(&free_list->entries[small_index]));
            bool precedes = small.offset + small.bytes == large.offset;
            bool follows = large.offset + large.bytes == small.offset;
            if (small.bytes == 0 || small.bytes > large.bytes || !(precedes || follows))
                continue;
            struct extent both = {precedes ? small.offset : large.offset, small.bytes + large.bytes};
            if (replace(free_list, small_index, small, (struct extent){0}) &&
                !replace(free_list, large_index, large, both))
                insert(free_list, small);
            return true;
        }
    }
    return false;
}

void free_list_add(struct free_list *free_list, struct extent extent)
{
    if ((extent.offset + extent.bytes) / UNIT_BYTES > UINT32_MAX)
        return;
    insert(free_list, extent);
    while (try_to_coalesce(free_list))
        continue;
}
