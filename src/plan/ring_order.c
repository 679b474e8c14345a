/* Held and Karp's recurrence. GPU 0 starts the ring, so bit g - 1 of a set stands for GPU g. */
#include "plan/ring_order.h"

#include "base/numbers.h"

#include <stdlib.h>

/* Above the cost of any ring, and small enough to be added to itself. */
#define IMPOSSIBLE (UINT32_C(1) << 30)

struct search {
    int size;
    uint32_t hops[SHMCCL_MAX_GPU_RANKS][SHMCCL_MAX_GPU_RANKS];
    uint32_t *costs; /* [set][gpu]: from that GPU through all of the set, and on to GPU 0 */
};

struct ring_links ring_links_of(const struct machine *machine, const uint64_t *p2p)
{
    struct ring_links links = {.size = (int)smaller(machine->gpu_count, SHMCCL_MAX_GPU_RANKS)};
    for (int from = 0; from < links.size; from++) {
        links.p2p[from] = p2p ? p2p[from] : 0;
        for (int to = 0; to < links.size; to++)
            links.distances[from][to] = (uint8_t)machine_distance(machine, from, to);
    }
    return links;
}

/* One hop outweighs a whole ring of shorter ones. */
static uint32_t hop_cost(int distance)
{
    return distance == 0 ? 1 : (SHMCCL_MAX_GPU_RANKS + 1) * hop_cost(distance - 1);
}

static uint32_t cheapest_way(const struct search *search, int from, uint32_t set, int *next)
{
    uint32_t least = set ? IMPOSSIBLE : search->hops[from][0];
    for (uint32_t rest = set; rest; rest &= rest - 1) {
        int gpu = __builtin_ctz(rest) + 1;
        uint32_t cost = search->hops[from][gpu] + search->costs[(set & ~(rest & -rest)) * search->size + gpu];
        if (cost < least) {
            least = cost;
            *next = gpu;
        }
    }
    return least;
}

static bool find_ring(struct search *search, const struct ring_links *links, bool needs_p2p, uint8_t *ring)
{
    for (int from = 0; from < links->size; from++)
        for (int to = 0; to < links->size; to++)
            search->hops[from][to] = needs_p2p && !(links->p2p[from] & rank_bit(to))
                                         ? IMPOSSIBLE
                                         : hop_cost(links->distances[from][to]);
    int next = 0;
    uint32_t all = (uint32_t)all_ranks(links->size - 1);
    for (uint32_t set = 0; set < all; set++) {
        for (uint32_t others = all & ~set; others; others &= others - 1) {
            int gpu = __builtin_ctz(others) + 1;
            search->costs[set * search->size + gpu] = cheapest_way(search, gpu, set, &next);
        }
    }
    ring[0] = 0;
    for (int place = 1; place < links->size; place++) {
        if (cheapest_way(search, ring[place - 1], all, &next) == IMPOSSIBLE)
            return false;
        ring[place] = (uint8_t)next;
        all &= ~(uint32_t)(rank_bit(next) >> 1);
    }
    return true;
}

shmccl_status ring_order(const struct ring_links *links, uint8_t *ring)
{
    if (links->size == 0)
        return SHMCCL_OK;
    struct search search = {.size = links->size};
    search.costs = calloc(rank_bit(links->size - 1) * links->size, sizeof *search.costs);
    if (!search.costs)
        return error_system("cannot allocate the table for ordering the ring");
    if (!links->p2p[0] || !find_ring(&search, links, true, ring))
        find_ring(&search, links, false, ring);
    free(search.costs);
    return SHMCCL_OK;
}
