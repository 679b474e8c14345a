/* The public calls of topo.h. */
#include <shmccl/topo.h>

#include "cuda/devices.h"
#include "plan/ring_order.h"

#include <stdlib.h>

struct shmccl_topo {
    struct machine machine;
};

shmccl_status shmccl_topo_load(const char *xml_file, shmccl_topo **topo)
{
    if (!topo)
        return error_set(SHMCCL_ERR_ARGUMENT, "topo is NULL, so there is nowhere to return it");
    struct card cards[MACHINE_MAX_GPUS];
    int card_count = 0;
    if (!xml_file)
        TRY(devices_list(cards, &card_count));
    shmccl_topo *loaded = calloc(1, sizeof *loaded);
    if (!loaded)
        return error_system("cannot allocate a topology");
    shmccl_status status = machine_read(xml_file, cards, card_count, &loaded->machine);
    if (status == SHMCCL_OK)
        *topo = loaded;
    else
        free(loaded);
    return status;
}

void shmccl_topo_destroy(shmccl_topo *topo)
{
    free(topo);
}

int shmccl_topo_gpu_count(const shmccl_topo *topo)
{
    return topo ? topo->machine.gpu_count : 0;
}

static bool has_gpu(const shmccl_topo *topo, int gpu)
{
    return gpu >= 0 && gpu < shmccl_topo_gpu_count(topo);
}

static shmccl_status check_gpu(const shmccl_topo *topo, const char *name, int gpu)
{
    if (!topo)
        return error_set(SHMCCL_ERR_ARGUMENT, "topo is NULL");
    if (!has_gpu(topo, gpu))
        return error_set(SHMCCL_ERR_ARGUMENT, "%s is %d, but the topology has %d GPUs", name, gpu,
                         topo->machine.gpu_count);
    return SHMCCL_OK;
}

const char *shmccl_topo_gpu_name(const shmccl_topo *topo, int gpu)
{
    return has_gpu(topo, gpu) ? machine_gpu(&topo->machine, gpu)->name : NULL;
}

const char *shmccl_topo_gpu_bus_id(const shmccl_topo *topo, int gpu)
{
    return has_gpu(topo, gpu) ? machine_gpu(&topo->machine, gpu)->bus_id : NULL;
}

int shmccl_topo_gpu_numa_node(const shmccl_topo *topo, int gpu)
{
    return has_gpu(topo, gpu) ? machine_numa_node(&topo->machine, gpu) : -1;
}

const char *shmccl_topo_gpu_cpus(const shmccl_topo *topo, int gpu)
{
    return has_gpu(topo, gpu) ? machine_gpu(&topo->machine, gpu)->cpus : NULL;
}

const char *shmccl_topo_gpu_switch(const shmccl_topo *topo, int gpu)
{
    const struct part *found = has_gpu(topo, gpu) ? machine_above(&topo->machine, gpu, PART_SWITCH) : NULL;
    return found ? found->bus_id : NULL;
}

shmccl_status shmccl_topo_gpu_link(const shmccl_topo *topo, int gpu, shmccl_link link, int *generation,
                                   int *width)
{
    TRY(check_gpu(topo, "gpu", gpu));
    if ((unsigned)link > SHMCCL_LINK_CARD)
        return error_set(SHMCCL_ERR_ARGUMENT, "link is %d, which is no shmccl_link", (int)link);
    if (!generation || !width)
        return error_set(SHMCCL_ERR_ARGUMENT, "%s is NULL", generation ? "width" : "generation");
    const struct pcie_link *found = &machine_gpu(&topo->machine, gpu)->link;
    const struct pcie_mode modes[] = {found->present, found->possible, found->device};
    *generation = modes[link].generation;
    *width = modes[link].width;
    return SHMCCL_OK;
}

shmccl_status shmccl_topo_path(const shmccl_topo *topo, int from, int to, shmccl_path *path)
{
    TRY(check_gpu(topo, "from", from));
    TRY(check_gpu(topo, "to", to));
    if (!path)
        return error_set(SHMCCL_ERR_ARGUMENT, "path is NULL");
    *path = machine_path(&topo->machine, from, to);
    return SHMCCL_OK;
}

shmccl_status shmccl_topo_ring(const shmccl_topo *topo, int *ring)
{
    if (!topo || !ring)
        return error_set(SHMCCL_ERR_ARGUMENT, "%s is NULL", topo ? "ring" : "topo");
    if (topo->machine.gpu_count > SHMCCL_MAX_GPU_RANKS)
        return error_set(SHMCCL_ERR_UNSUPPORTED, "the topology has %d GPUs, and a ring takes at most %d",
                         topo->machine.gpu_count, SHMCCL_MAX_GPU_RANKS);
    struct ring_links links = ring_links_of(&topo->machine, NULL);
    uint8_t order[SHMCCL_MAX_GPU_RANKS];
    TRY(ring_order(&links, order));
    for (int place = 0; place < links.size; place++)
        ring[place] = order[place];
    return SHMCCL_OK;
}
