#include "monitor/segment.h"

#include <stdlib.h>
#include <unistd.h>

shmccl_status segment_create(int rank, struct segment **segment)
{
    struct segment *made = malloc(sizeof *made);
    if (!made)
        return error_system("cannot allocate a communicator");
    *made = (struct segment){.file = -1, .rank = rank, .lock = PTHREAD_MUTEX_INITIALIZER, .users = 1};
    TAILQ_INIT(&made->listings);
    *segment = made;
    return SHMCCL_OK;
}

void segment_retain(struct segment *segment)
{
    pthread_mutex_lock(&segment->lock);
    segment->users++;
    pthread_mutex_unlock(&segment->lock);
}

void segment_release(struct segment *segment)
{
    if (!segment)
        return;
    pthread_mutex_lock(&segment->lock);
    bool is_last = --segment->users == 0;
    pthread_mutex_unlock(&segment->lock);
    if (!is_last)
        return;
    free(segment->spares);
    region_unmap(segment->first);
    if (segment->file >= 0)
        close(segment->file);
    free(segment);
}

/* ---- Extents ---- */

/* Without memory the extent is lost until the file is closed. */
static void keep_spare(struct segment *segment, struct extent extent)
{
    struct extent *spares = reallocarray(segment->spares, segment->spare_count + 1, sizeof *spares);
    if (!spares)
        return;
    segment->spares = spares;
    spares[segment->spare_count++] = extent;
}

static void offer_spares(struct segment *segment)
{
    while (segment->spare_count > 0 &&
           free_list_add(&segment->first->free_list, segment->spares[segment->spare_count - 1]))
        segment->spare_count--;
}

static int compare_offsets(const void *first, const void *second)
{
    const struct extent *a = first;
    const struct extent *b = second;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

static int compare_lengths(const void *first, const void *second)
{
    const struct extent *a = first;
    const struct extent *b = second;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

/* Empties the free list, coalesces its extents with the spares, and refills it with the longest. */
static void compact(struct segment *segment)
{
    for (int index = 0; index < FREE_LIST_ENTRIES; index++) {
        struct extent extent = free_list_take_entry(&segment->first->free_list, index);
        if (extent.bytes > 0)
            keep_spare(segment, extent);
    }
    struct extent *spares = segment->spares;
    qsort(spares, segment->spare_count, sizeof *spares, compare_offsets);
    size_t last = 0;
    for (size_t index = 1; index < segment->spare_count; index++) {
        if (spares[last].offset + spares[last].bytes == spares[index].offset)
            spares[last].bytes += spares[index].bytes;
        else
            spares[++last] = spares[index];
    }
    segment->spare_count = last + 1;
    qsort(spares, segment->spare_count, sizeof *spares, compare_lengths);
    offer_spares(segment);
}

struct extent segment_claim(struct segment *segment, size_t bytes)
{
    struct extent extent = {.bytes = region_round(bytes)};
    pthread_mutex_lock(&segment->lock);
    /* The sort waits for a share of new spares, so that its cost for each stays small. */
    if (segment->spare_count > segment->compacted_count + segment->compacted_count / 4) {
        compact(segment);
        segment->compacted_count = segment->spare_count;
    }
    offer_spares(segment);
    segment->compacted_count = smaller(segment->compacted_count, segment->spare_count);
    pthread_mutex_unlock(&segment->lock);
    if (!free_list_take(&segment->first->free_list, extent.bytes, &extent))
        extent.offset = atomic_fetch_add(&segment->first->file_end, extent.bytes);
    return extent;
}

void segment_give_back(struct segment *segment, struct extent extent)
{
    if (!region_clear(segment->file, extent))
        return;
    pthread_mutex_lock(&segment->lock);
    if (!free_list_add(&segment->first->free_list, extent))
        keep_spare(segment, extent);
    offer_spares(segment);
    pthread_mutex_unlock(&segment->lock);
}

/* ---- The list of subgroups. The oldest come first, so a reader that meets a change has seen those. ---- */

static _Atomic uint64_t *link_to(struct segment *segment, struct listing *listing)
{
    const struct listing *previous = TAILQ_PREV(listing, listings, link);
    return previous ? previous->next
                    : &segment->first->rank_states[segment->rank].status_record.next_subgroup;
}

void segment_list(struct segment *segment, struct listing *listing, struct control_block *control,
                  uint64_t offset, int rank)
{
    pthread_mutex_lock(&segment->lock);
    listing->next = &control->rank_states[rank].status_record.next_subgroup;
    TAILQ_INSERT_TAIL(&segment->listings, listing, link);
    atomic_store(link_to(segment, listing), offset + rank);
    pthread_mutex_unlock(&segment->lock);
}

void segment_unlist(struct segment *segment, struct listing *listing)
{
    if (!listing->next)
        return;
    pthread_mutex_lock(&segment->lock);
    atomic_store(link_to(segment, listing), atomic_load(listing->next));
    TAILQ_REMOVE(&segment->listings, listing, link);
    pthread_mutex_unlock(&segment->lock);
}
