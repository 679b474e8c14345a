/* Detects spinning. For each warp of a block, a hash table holds the last value that a strong read found
 * at each address. */
#include "machine.h"

enum {
    FIRST_CAPACITY = 64,
    MAX_CAPACITY = 1 << 16,
    READS_THAT_MEAN_WAITING = 3, /* straight-line code may read a word twice */
    MAX_POLLS_PER_SLICE = 64,
};

typedef struct {
    uint64_t address, value, epoch;
    uint32_t request; /* 0 in an empty entry */
    uint16_t warp, reads_in_epoch;
} last_read;

struct ptx_polls {
    last_read *table;
    uint32_t capacity, count, request;
};

static last_read *find(const ptx_polls *polls, uint64_t address, uint32_t warp)
{
    uint64_t hash = (address * MAX_WARPS + warp) * UINT64_C(0x9e3779b97f4a7c15) >> 40;
    for (;; hash++) {
        last_read *entry = &polls->table[hash & (polls->capacity - 1)];
        if (entry->request == 0 || (entry->address == address && entry->warp == warp))
            return entry;
    }
}

/* A table at its maximum size is cleared, which costs a waiting warp a few more reads. */
static void make_room(ptx_polls *polls)
{
    ptx_polls old = *polls;
    polls->capacity = CLAMP(old.capacity * 4, FIRST_CAPACITY, MAX_CAPACITY);
    polls->table = g_new0(last_read, polls->capacity);
    if (old.capacity == MAX_CAPACITY)
        polls->count = 0;
    for (uint32_t i = 0; i < old.capacity && polls->count > 0; i++)
        if (old.table[i].request != 0)
            *find(polls, old.table[i].address, old.table[i].warp) = old.table[i];
    g_free(old.table);
}

void ptx_polls_begin(ptx_warp *warp)
{
    if (!warp->block->polls)
        warp->block->polls = g_new0(ptx_polls, 1);
    ptx_polls *polls = warp->block->polls;
    polls->request = polls->request % UINT32_MAX + 1;
}

ptx_poll ptx_polls_record(ptx_warp *warp, uint64_t address, uint64_t value)
{
    ptx_polls *polls = warp->block->polls;
    if (polls->count >= polls->capacity / 2)
        make_room(polls);
    last_read *entry = find(polls, address, warp->index);
    if (entry->request == 0 || entry->value != value) {
        polls->count += entry->request == 0;
        *entry = (last_read){address, value, ++warp->grid->epoch, polls->request, (uint16_t)warp->index, 1};
        return POLL_FRESH;
    }
    if (entry->request == polls->request)
        return POLL_SAME_REQUEST;

    entry->reads_in_epoch = entry->epoch == warp->grid->epoch ? entry->reads_in_epoch + 1 : 1;
    entry->epoch = warp->grid->epoch;
    entry->request = polls->request;
    if (entry->reads_in_epoch >= READS_THAT_MEAN_WAITING)
        ptx_polls_record_wait(warp);
    return POLL_REPEATED;
}

/* The longer a grid has been idle, the more polls a warp may make in each slice. Otherwise a loop that checks
 * an abort flag only every few thousand iterations would take too long to reach that check. */
void ptx_polls_record_wait(ptx_warp *warp)
{
    if (++warp->failed_polls > MIN(warp->grid->idle_slices / 8, MAX_POLLS_PER_SLICE))
        warp->should_sleep = true;
}

void ptx_polls_free(ptx_polls *polls)
{
    if (polls)
        g_free(polls->table);
    g_free(polls);
}
