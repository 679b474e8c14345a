#include "base/free_list.h"

#include "base/numbers.h"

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

struct extent free_list_take_entry(struct free_list *free_list, int index)
{
    return extent_of(atomic_exchange(&free_list->entries[index], 0));
}

static bool insert(struct free_list *free_list, struct extent extent)
{
    for (int index = 0; index < FREE_LIST_ENTRIES; index++)
        if (!atomic_load(&free_list->entries[index]) && replace(free_list, index, (struct extent){0}, extent))
            return true;
    return false;
}

/*
 * False if no free extent is adjacent to the one that has the byte at `offset`. The smaller of the two leaves
 * the list and the larger grows in its entry, so a rank that searches meanwhile still finds the larger, and
 * does not grow the file.
 */
static bool try_to_coalesce(struct free_list *free_list, uint64_t offset)
{
    struct entry {
        int index;
        struct extent extent;
    } own = {0}, other;
    for (; own.index < FREE_LIST_ENTRIES; own.index++) {
        own.extent = extent_of(atomic_load(&free_list->entries[own.index]));
        if (offset - own.extent.offset < own.extent.bytes)
            break;
    }
    for (other.index = 0; own.index < FREE_LIST_ENTRIES && other.index < FREE_LIST_ENTRIES; other.index++) {
        other.extent = extent_of(atomic_load(&free_list->entries[other.index]));
        if (other.extent.bytes == 0 || (other.extent.offset + other.extent.bytes != own.extent.offset &&
                                        own.extent.offset + own.extent.bytes != other.extent.offset))
            continue;
        struct extent both = {smaller(own.extent.offset, other.extent.offset),
                              own.extent.bytes + other.extent.bytes};
        struct entry small = own.extent.bytes < other.extent.bytes ? own : other;
        struct entry large = own.extent.bytes < other.extent.bytes ? other : own;
        if (replace(free_list, small.index, small.extent, (struct extent){0}) &&
            !replace(free_list, large.index, large.extent, both)) {
            insert(free_list, small.extent);
            /* A rank that found no neighbour while that extent was out of the list has left it to this one.
             */
            while (try_to_coalesce(free_list, small.extent.offset))
                continue;
        }
        return true;
    }
    return false;
}

bool free_list_add(struct free_list *free_list, struct extent extent)
{
    if ((extent.offset + extent.bytes) / UNIT_BYTES > UINT32_MAX || !insert(free_list, extent))
        return false;
    while (try_to_coalesce(free_list, extent.offset))
        continue;
    return true;
}
