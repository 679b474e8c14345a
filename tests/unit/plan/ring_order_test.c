#include "base/numbers.h"
#include "plan/ring_order.h"
#include "support/random.h"

#include <criterion/criterion.h>
#include <string.h>

#define MOST SHMCCL_MAX_GPU_RANKS

TestSuite(ring_order, .timeout = 60);

/* Lower is better, as memcmp sees it: whether a hop lacks P2P, then the hops of each distance from the
 * longest. */
struct score {
    uint8_t digits[DISTANCE_SOCKETS + 2];
};

static struct score score_of(const struct ring_links *links, const uint8_t *ring)
{
    struct score score = {0};
    for (int place = 0; place < links->size; place++) {
        int next = ring[(place + 1) % links->size];
        score.digits[0] |= !(links->p2p[ring[place]] & rank_bit(next));
        score.digits[1 + DISTANCE_SOCKETS - links->distances[ring[place]][next]]++;
    }
    return score;
}

/* Goes through all rings in dictionary order, and keeps the first of the best. */
static void try_all(const struct ring_links *links, uint8_t *ring, int place, uint8_t *best)
{
    if (place == links->size) {
        if (memcmp(score_of(links, ring).digits, score_of(links, best).digits, sizeof(struct score)) < 0)
            memcpy(best, ring, links->size);
        return;
    }
    for (int gpu = 1; gpu < links->size; gpu++) {
        ring[place] = (uint8_t)gpu;
        if (!memchr(ring, gpu, place))
            try_all(links, ring, place + 1, best);
    }
}

Test(ring_order, it_is_the_best_of_all_rings)
{
    struct random random = {1};
    for (int trial = 0; trial < 500; trial++) {
        struct ring_links links = {.size = 1 + (int)random_below(&random, 8)};
        uint64_t distances = 1 + random_below(&random, DISTANCE_SOCKETS + 1);
        uint64_t p2p_percent = random_below(&random, 110);
        for (int from = 0; from < links.size; from++) {
            for (int to = 0; to < from; to++) {
                links.distances[from][to] = DISTANCE_SOCKETS - random_below(&random, distances);
                links.distances[to][from] = links.distances[from][to];
                uint64_t has_p2p = random_below(&random, 100) < p2p_percent;
                links.p2p[from] |= has_p2p << to;
                links.p2p[to] |= has_p2p << from;
            }
        }
        uint8_t best[MOST] = {0, 1, 2, 3, 4, 5, 6, 7};
        uint8_t ring[MOST] = {0};
        try_all(&links, ring, 1, best);
        cr_assert_eq(ring_order(&links, ring), SHMCCL_OK);
        cr_assert_arr_eq(ring, best, links.size, "trial %d", trial);
    }
}

/* Sixteen GPUs that alternate between two sockets, of two NUMA nodes each. */
static struct ring_links interleaved(void)
{
    struct ring_links links = {.size = MOST};
    for (int from = 0; from < MOST; from++)
        for (int to = 0; to < MOST; to++)
            links.distances[from][to] = from % 2 != to % 2   ? DISTANCE_SOCKETS
                                        : from % 4 != to % 4 ? SHMCCL_PATH_SYS
                                                             : SHMCCL_PATH_PHB;
    return links;
}

Test(ring_order, it_crosses_between_sockets_twice_although_numa_nodes_are_as_far_by_name)
{
    struct ring_links links = interleaved();
    uint8_t ring[MOST];
    cr_assert_eq(ring_order(&links, ring), SHMCCL_OK);
    cr_assert_arr_eq(ring, ((uint8_t[]){0, 1, 5, 9, 13, 3, 7, 11, 15, 2, 6, 10, 14, 4, 8, 12}), MOST);
}

Test(ring_order, it_follows_p2p_over_the_slowest_links_unless_that_ring_has_a_gap)
{
    struct ring_links links = interleaved();
    for (int gpu = 0; gpu < MOST; gpu++)
        links.p2p[gpu] = rank_bit((gpu + 1) % MOST) | rank_bit((gpu + MOST - 1) % MOST);
    uint8_t ring[MOST];
    cr_assert_eq(ring_order(&links, ring), SHMCCL_OK);
    for (int place = 0; place < MOST; place++)
        cr_assert_eq(ring[place], place);

    links.p2p[7] &= ~rank_bit(8);
    links.p2p[8] &= ~rank_bit(7);
    cr_assert_eq(ring_order(&links, ring), SHMCCL_OK);
    cr_assert_eq(score_of(&links, ring).digits[1], 2);
}
