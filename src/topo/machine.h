/* The machine as plain data without pointers: a tree from the sockets down to the GPUs. */
#pragma once

#include "topo/link.h"

#include <shmccl/topo.h>

#include <stdbool.h>
#include <stdint.h>

#define MACHINE_MAX_GPUS 64
#define MACHINE_MAX_PARTS 512
#define BUS_ID_BYTES 24
#define NAME_BYTES 80
#define CPU_LIST_BYTES 1024
#define NO_PART (-1)

/* Two sockets are further apart than two NUMA nodes of one socket, although both paths are called SYS. */
#define DISTANCE_SOCKETS (SHMCCL_PATH_SYS + 1)

enum part_kind {
    PART_MACHINE,
    PART_SOCKET,
    PART_NUMA_NODE,
    PART_HOST_BRIDGE,
    PART_SWITCH,
    PART_GPU,
};

struct part {
    enum part_kind kind;
    int parent;                /* an index into the parts, always a lower one; NO_PART for the machine */
    int number;                /* the system's, of a socket or NUMA node */
    char name[NAME_BYTES];     /* empty if it is unknown */
    char bus_id[BUS_ID_BYTES]; /* of a host bridge, only the domain and bus */
    char cpus[CPU_LIST_BYTES]; /* those in it or near it, as in "0-7,16-23" */
    uint64_t memory;           /* of a NUMA node, in bytes */
    struct pcie_link link;     /* of a switch or GPU, toward the CPU */
};

struct machine {
    struct part parts[MACHINE_MAX_PARTS]; /* the first is the machine; of PCI, only what leads to a GPU */
    int part_count;
    int gpus[MACHINE_MAX_GPUS]; /* indices into the parts */
    int gpu_count;
    int core_count;
    bool is_recording; /* it comes from a file, so its links are not as they are now */
};

/* A GPU as CUDA knows it. */
struct card {
    char bus_id[BUS_ID_BYTES];
    char name[NAME_BYTES];
};

/*
 * Reads this machine, or hwloc's XML in `xml_file` if that is not NULL. GPU i is cards[i], and a card may be
 * there twice. With no cards, the GPUs are all of NVIDIA's on the PCI bus, in the order of their addresses.
 */
shmccl_status machine_read(const char *xml_file, const struct card *cards, int card_count,
                           struct machine *machine);

static inline const struct part *machine_gpu(const struct machine *machine, int gpu)
{
    return &machine->parts[machine->gpus[gpu]];
}

int machine_count(const struct machine *machine, enum part_kind kind);
/* The outermost such part above the GPU, or NULL. Only a GPU that hwloc cannot see has no host bridge. */
const struct part *machine_above(const struct machine *machine, int gpu, enum part_kind kind);
int machine_numa_node(const struct machine *machine, int gpu);        /* -1 if it is unknown */
uint64_t machine_gpus_below(const struct machine *machine, int part); /* as a mask */

/* A shmccl_path, or DISTANCE_SOCKETS. */
int machine_distance(const struct machine *machine, int from, int to);
shmccl_path machine_path(const struct machine *machine, int from, int to);
