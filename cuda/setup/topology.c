/* Where the ranks' GPUs sit. Ranks in containers may each see another machine, so rank 0's view counts. */
#include "cuda/runtime/context.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(struct gpu_topology) <= BOOTSTRAP_PAYLOAD_BYTES, "rank 0 sends it as one note");

static shmccl_status read_topology(const struct gpu *gpu, struct machine *machine,
                                   struct gpu_topology *topology)
{
    struct card cards[GPU_RANKS] = {0};
    for (int rank = 0; rank < gpu->team->size; rank++)
        memcpy(cards[rank].bus_id, gpu->cards[rank].bus_id, BUS_ID_BYTES);
    TRY(machine_read(NULL, cards, gpu->team->size, machine));
    topology->links = ring_links_of(machine, NULL);
    if (machine_count(machine, PART_NUMA_NODE) > 1)
        for (int rank = 0; rank < gpu->team->size; rank++)
            topology->nodes[rank] = machine_numa_node(machine, rank);
    return SHMCCL_OK;
}

/* The topology only makes things faster, so a job goes on without it. */
static void look_at_machine(const struct gpu *gpu, struct gpu_topology *topology)
{
    struct machine *machine = malloc(sizeof *machine);
    if ((machine ? read_topology(gpu, machine, topology) : error_system("cannot allocate it")) != SHMCCL_OK)
        log_write(&gpu->team->logger, LOG_WARN, "going on without the topology: %s", shmccl_last_error());
    free(machine);
}

shmccl_status topology_find(struct gpu *gpu)
{
    struct team *team = gpu->team;
    struct gpu_topology mine = {.links.size = team->size};
    for (int rank = 0; rank < team->size; rank++)
        mine.nodes[rank] = -1;
    if (team->rank == 0 && team->size > 1)
        look_at_machine(gpu, &mine);
    struct gpu_topology all[GPU_RANKS];
    TRY(bootstrap_all_gather(team, ATTACH_ACTIVITY, &mine, sizeof mine, all));
    gpu->topology = all[0];
    return SHMCCL_OK;
}

shmccl_status topology_order_ring(struct gpu *gpu)
{
    struct ring_links *links = &gpu->topology.links;
    memcpy(links->p2p, gpu->fabric.p2p, sizeof links->p2p);
    TRY(ring_order(links, gpu->fabric.ring));

    struct phrase order;
    struct text text = text_over(order.text, sizeof order.text);
    for (int place = 0; place < links->size; place++)
        text_add(&text, " %d", gpu->fabric.ring[place]);
    if (gpu->team->rank == 0 && links->size > 2)
        log_write(&gpu->team->logger, LOG_INFO, "the ring is%s", order.text);
    return SHMCCL_OK;
}
