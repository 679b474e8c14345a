#include "topo/machine.h"

#include "base/numbers.h"

const char *shmccl_path_name(shmccl_path path)
{
    static const char *const names[] = {"X", "PIX", "PXB", "PHB", "NODE", "SYS"};
    return (unsigned)path < LENGTH_OF(names) ? names[path] : NULL;
}

int machine_count(const struct machine *machine, enum part_kind kind)
{
    int count = 0;
    for (int part = 0; part < machine->part_count; part++)
        count += machine->parts[part].kind == kind;
    return count;
}

const struct part *machine_above(const struct machine *machine, int gpu, enum part_kind kind)
{
    const struct part *found = NULL;
    for (int part = machine->gpus[gpu]; part != NO_PART; part = machine->parts[part].parent)
        if (machine->parts[part].kind == kind)
            found = &machine->parts[part];
    return found;
}

int machine_numa_node(const struct machine *machine, int gpu)
{
    const struct part *node = machine_above(machine, gpu, PART_NUMA_NODE);
    return node ? node->number : -1;
}

static int common_part(const struct machine *machine, int one, int other)
{
    while (one != other) {
        if (one > other)
            one = machine->parts[one].parent;
        else
            other = machine->parts[other].parent;
    }
    return one;
}

uint64_t machine_gpus_below(const struct machine *machine, int part)
{
    uint64_t gpus = 0;
    for (int gpu = 0; gpu < machine->gpu_count; gpu++)
        if (common_part(machine, part, machine->gpus[gpu]) == part)
            gpus |= rank_bit(gpu);
    return gpus;
}

int machine_distance(const struct machine *machine, int from, int to)
{
    static const int distances[] = {
        [PART_MACHINE] = DISTANCE_SOCKETS,   [PART_SOCKET] = SHMCCL_PATH_SYS,
        [PART_NUMA_NODE] = SHMCCL_PATH_NODE, [PART_HOST_BRIDGE] = SHMCCL_PATH_PHB,
        [PART_SWITCH] = SHMCCL_PATH_PXB,     [PART_GPU] = SHMCCL_PATH_SELF,
    };
    int common = common_part(machine, machine->gpus[from], machine->gpus[to]);
    enum part_kind kind = machine->parts[common].kind;
    if (kind == PART_SWITCH && machine_gpu(machine, from)->parent == common &&
        machine_gpu(machine, to)->parent == common)
        return SHMCCL_PATH_PIX;
    return distances[kind];
}

shmccl_path machine_path(const struct machine *machine, int from, int to)
{
    return (shmccl_path)smaller(machine_distance(machine, from, to), SHMCCL_PATH_SYS);
}
