#include "flight.h"

typedef struct {
    uint64_t data[2];
    uint64_t address;
    uint16_t bytes, skipped; /* the second has a bit for each byte */
} flying_store;

void ptx_flight_begin(ptx_grid *grid)
{
    if (grid->launch.late_peer_writes && !grid->launch.strong_memory)
        grid->in_flight = g_array_new(false, false, sizeof(flying_store));
}

void ptx_flight_add(ptx_grid *grid, uint64_t address, const void *data, unsigned bytes, uint16_t mask)
{
    flying_store store = {.address = address, .bytes = bytes, .skipped = ~mask & ((1U << bytes) - 1)};
    memcpy(store.data, data, bytes);
    g_array_append_val(grid->in_flight, store);
}

static void land(const flying_store *store, char *place)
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
void ptx_flight_land(ptx_grid *grid)
{
    for (guint i = 0; grid->in_flight && i < grid->in_flight->len; i++) {
        const flying_store *store = &g_array_index(grid->in_flight, flying_store, i);
        const ptx_range *range = ptx_find_range(grid, store->address);
        if (range)
            land(store, (char *)range->backing + (store->address - range->base));
    }
    ptx_flight_end(grid);
}

void ptx_flight_end(ptx_grid *grid)
{
    if (grid->in_flight)
        g_array_unref(g_steal_pointer(&grid->in_flight));
}

void ptx_grid_land_writes(ptx_grid *grid)
{
    grid->ranges_resolved = 0;
    ptx_flight_land(grid);
}

bool ptx_grid_has_writes_in_flight(const ptx_grid *grid)
{
    return grid->in_flight && grid->in_flight->len > 0;
}
