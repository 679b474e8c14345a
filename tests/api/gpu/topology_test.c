/* A communicator's ring and slots follow the machine's topology. */
#include "api/common/cases.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* On this box ranks 0 and 2 have GPUs on NUMA node 0, and ranks 1 and 3 on node 1. */
#define TWO_SOCKETS "6x4090-two-sockets"
#define FOUR_IN_A_RING .size = 4, .on_gpu = true, .settings = "log=info algo=ring " SMALL_CHUNKS

static void expect_log(const struct outcome *outcome, const char *words)
{
    cr_expect(strstr(outcome->log, words), "no \"%s\" in:\n%s", words, outcome->log);
}

/* The real machine may have no such node, or forbid the move. */
static void expect_node(const struct outcome *outcome, int rank, int node)
{
    char start[32];
    char words[32];
    snprintf(start, sizeof start, "shmccl[%d]: slots ", rank);
    snprintf(words, sizeof words, "NUMA node %d", node);
    const char *line = strstr(outcome->log, start);
    cr_expect(line && memmem(line, strcspn(line, "\n"), words, strlen(words)), "%s", outcome->log);
}

SIMULATED_TEST(topology, the_ring_keeps_to_each_socket_and_slots_go_to_their_gpus_node, TWO_SOCKETS)
{
    const struct outcome *outcome = ranks_run((struct team){FOUR_IN_A_RING}, check_each_collective, NULL);
    expect_log(outcome, "the ring is 0 1 3 2\n");
    for (int rank = 0; rank < 4; rank++)
        expect_node(outcome, rank, rank % 2);
}

SIMULATED_TEST(topology, the_ring_follows_p2p_across_the_sockets, TWO_SOCKETS " --set p2p=0-1,1-2,2-3,3-0")
{
    const struct outcome *outcome = ranks_run((struct team){FOUR_IN_A_RING}, check_usable, NULL);
    expect_log(outcome, "the ring is 0 1 2 3\n");
    expect_plan(outcome, "all_reduce", "ring over p2p");
}

static void hide_the_topology_from_odd_ranks(struct rank *rank)
{
    if (rank->index % 2 == 1)
        unsetenv("HWLOC_XMLFILE");
}

SIMULATED_TEST(topology, ranks_that_see_another_machine_take_the_topology_of_rank_0, TWO_SOCKETS)
{
    struct team team = {FOUR_IN_A_RING, .before = hide_the_topology_from_odd_ranks};
    const struct outcome *outcome = ranks_run(team, check_usable, NULL);
    expect_log(outcome, "the ring is 0 1 3 2\n");
    expect_node(outcome, 1, 1);
}
