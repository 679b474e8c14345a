#include "peer_writes.h"

/* A delay costs real time, so delays become rarer: one at the kernel's start, one at the 40th system-scope
 * release, then the 160th, and so on. The later ones catch readers that have already cached a line. */
enum {
    SECOND_DELAYED_RELEASE = 40,
    DELAY_SPACING = 4
};

typedef struct {
    uint64_t data[2];
    uint64_t address;
    uint16_t bytes, skipped; /* `skipped` has a bit for each byte that is not written */
} delayed_store;

void ptx_peer_writes_begin(ptx_grid *grid)
{
    grid->is_delaying = grid->launch.late_peer_writes && !grid->launch.strong_memory;
    grid->next_delayed_release = SECOND_DELAYED_RELEASE;
    if (grid->is_delaying)
        grid->in_flight = g_array_new(false, false, sizeof(delayed_store));
}

void ptx_peer_writes_count_release(ptx_grid *grid)
{
    if (++grid->releases < grid->next_delayed_release || grid->is_delaying || !grid->in_flight)
        return;
    grid->is_delaying = true;
    grid->next_delayed_release *= DELAY_SPACING;
}

void ptx_peer_writes_add(ptx_grid *grid, uint64_t address, const void *data, unsigned bytes, uint16_t mask)
{
    delayed_store store = {.address = address, .bytes = bytes, .skipped = ~mask & ((1U << bytes) - 1)};
    memcpy(store.data, data, bytes);
    g_array_append_val(grid->in_flight, store);
}

static void land(const delayed_store *store, char *place)
{
    if (!store->skipped && store->bytes <= sizeof(uint64_t)) {
        ptx_store_word(place, store->bytes, store->data[0]);
        return;
    }
    for (unsigned at = 0; at < store->bytes; at++)
        if (!(store->skipped >> at & 1))
            place[at] = ((const char *)store->data)[at];
}

/* The memory was there when the store left the block. If it has been closed since, the store is lost. */
static void land_all(ptx_grid *grid)
{
    for (guint i = 0; i < grid->in_flight->len; i++) {
        const delayed_store *store = &g_array_index(grid->in_flight, delayed_store, i);
        const ptx_range *range = ptx_find_range(grid, store->address);
        if (range)
            land(store, (char *)range->backing + (store->address - range->base));
    }
    g_array_set_size(grid->in_flight, 0);
    grid->is_delaying = false;
}

void ptx_peer_writes_flush_and_end(ptx_grid *grid)
{
    if (grid->in_flight)
        land_all(grid);
    ptx_peer_writes_end(grid);
}

void ptx_peer_writes_end(ptx_grid *grid)
{
    if (grid->in_flight)
        g_array_unref(g_steal_pointer(&grid->in_flight));
}

void ptx_grid_land_writes(ptx_grid *grid)
{
    grid->ranges_resolved = 0;
    if (grid->in_flight)
        land_all(grid);
}

bool ptx_grid_has_writes_in_flight(const ptx_grid *grid)
{
    return grid->in_flight && grid->in_flight->len > 0;
}
