#include "cuda/setup/topology.h"

#include "cuda/setup/agree.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(struct gpu_placement) <= BOOTSTRAP_PAYLOAD_BYTES, "rank 0 sends it as one payload");

static shmccl_status gather_cards(const struct gpu_context *context, struct rank_card *cards)
{
    struct team *team = context->team;
    struct rank_card mine = {.process = team->process, .device = context->device};
    struct cudaDeviceProp properties;
    int has_watchdog;
    CUDA_TRY(cudaGetDeviceProperties(&properties, mine.device));
    CUDA_TRY(cudaDeviceGetPCIBusId(mine.bus_id, sizeof mine.bus_id, mine.device));
    CUDA_TRY(cudaDeviceGetAttribute(&has_watchdog, cudaDevAttrKernelExecTimeout, mine.device));
    memcpy(mine.uuid, properties.uuid.bytes, sizeof mine.uuid);
    mine.has_watchdog = has_watchdog;
    const char *blocking = getenv("CUDA_LAUNCH_BLOCKING");
    mine.has_blocking_launches = blocking && strtol(blocking, NULL, 10) != 0;
    struct status_record *record = &team->control->rank_states[team->rank].status_record;
    record->device = mine.device;
    memcpy(record->bus_id, mine.bus_id, sizeof record->bus_id);
    return bootstrap_all_gather(team, ATTACH_ACTIVITY, &mine, sizeof mine, cards);
}

static shmccl_status read_placement(int size, struct machine *machine, struct gpu_topology *topology)
{
    struct card cards[GPU_RANKS] = {0};
    for (int rank = 0; rank < size; rank++)
        memcpy(cards[rank].bus_id, topology->cards[rank].bus_id, BUS_ID_BYTES);
    TRY(machine ? machine_read(NULL, cards, size, machine) : error_system("cannot allocate it"));
    topology->placement.links = ring_links_of(machine, NULL);
    for (int rank = 0; rank < size && machine_count(machine, PART_NUMA_NODE) > 1; rank++)
        topology->placement.numa_nodes[rank] = machine_numa_node(machine, rank);
    return SHMCCL_OK;
}

/* Ranks in containers may each see another machine, so rank 0's view counts. A job can do without it. */
static shmccl_status gather_placement(struct team *team, struct gpu_topology *topology)
{
    topology->placement.links.size = team->size;
    for (int rank = 0; rank < team->size; rank++)
        topology->placement.numa_nodes[rank] = -1;
    if (team->rank == 0 && team->size > 1) {
        struct machine *machine = malloc(sizeof *machine);
        if (read_placement(team->size, machine, topology) != SHMCCL_OK)
            log_write(&team->logger, LOG_WARN, "going on without the topology: %s", shmccl_last_error());
        free(machine);
    }
    struct gpu_placement all[GPU_RANKS];
    TRY(bootstrap_all_gather(team, ATTACH_ACTIVITY, &topology->placement, sizeof *all, all));
    topology->placement = all[0];
    return SHMCCL_OK;
}

shmccl_status topology_gather(struct gpu_context *context, struct gpu_topology *topology)
{
    const struct rank_card *cards = topology->cards;
    struct fabric *fabric = &context->fabric;
    TRY(gather_cards(context, topology->cards));
    for (int rank = 0; rank < context->team->size; rank++) {
        fabric->watchdogs |= cards[rank].has_watchdog ? rank_bit(rank) : 0;
        fabric->has_blocking_launches |= cards[rank].has_blocking_launches;
        for (int other = 0; other < rank; other++)
            fabric->has_shared_gpu |= memcmp(cards[rank].uuid, cards[other].uuid, sizeof cards->uuid) == 0;
    }
    return gather_placement(context->team, topology);
}

shmccl_status topology_order_ring(struct gpu_context *context, const struct gpu_topology *topology)
{
    struct ring_links links = topology->placement.links;
    memcpy(links.p2p, context->fabric.p2p, sizeof links.p2p);
    TRY(ring_order(&links, context->fabric.ring));
    fabric_align_pairs(&context->fabric, links.size);
    struct phrase order;
    struct text text = text_over(order.text, sizeof order.text);
    for (int place = 0; place < links.size; place++)
        text_add(&text, " %d", context->fabric.ring[place]);
    if (context->team->rank == 0 && links.size > 2)
        log_write(&context->team->logger, LOG_INFO, "the ring is%s", order.text);
    return SHMCCL_OK;
}
