/*
 * Where the GPUs sit in the machine. A topology is a snapshot, which any thread may read. Its strings last
 * until it is destroyed. A question about a GPU that it does not have is answered with NULL or -1, or fails.
 */
#ifndef SHMCCL_TOPO_H
#define SHMCCL_TOPO_H

#include <shmccl/shmccl.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct shmccl_topo shmccl_topo;

/* What lies between two GPUs, in the words of `nvidia-smi topo`, from near to far. */
typedef enum shmccl_path {
    SHMCCL_PATH_SELF = 0, /* "X": they are the same */
    SHMCCL_PATH_PIX = 1,  /* one PCIe switch */
    SHMCCL_PATH_PXB = 2,  /* several switches */
    SHMCCL_PATH_PHB = 3,  /* a host bridge, which is in the CPU */
    SHMCCL_PATH_NODE = 4, /* two host bridges of one NUMA node */
    SHMCCL_PATH_SYS = 5,  /* the link between NUMA nodes */
} shmccl_path;

typedef enum shmccl_link {
    SHMCCL_LINK_PRESENT = 0,  /* right now; an idle card lowers its generation, and maybe its width */
    SHMCCL_LINK_POSSIBLE = 1, /* the most that card and slot can do together */
    SHMCCL_LINK_CARD = 2,     /* the most that the card can do */
} shmccl_link;

/*
 * With NULL it is this machine, and GPU i is CUDA device i. With a file of hwloc's XML, or where CUDA finds
 * no device, the GPUs are the NVIDIA cards on the PCI bus, if any, in the order of their addresses.
 */
shmccl_status shmccl_topo_load(const char *xml_file, shmccl_topo **topo);
void shmccl_topo_destroy(shmccl_topo *topo);

int shmccl_topo_gpu_count(const shmccl_topo *topo); /* 0 for NULL */
const char *shmccl_topo_gpu_name(const shmccl_topo *topo, int gpu);
const char *shmccl_topo_gpu_bus_id(const shmccl_topo *topo, int gpu); /* "0000:01:00.0" */
int shmccl_topo_gpu_numa_node(const shmccl_topo *topo, int gpu);      /* -1 if it is unknown */
const char *shmccl_topo_gpu_cpus(const shmccl_topo *topo, int gpu);   /* those near it: "0-7,16-23" */
/* The bus id of the outermost PCIe switch above it, whose uplink all GPUs below share, or NULL. */
const char *shmccl_topo_gpu_switch(const shmccl_topo *topo, int gpu);
/* The PCIe generation and the number of lanes; 0 where the system does not tell, as in an XML file. */
shmccl_status shmccl_topo_gpu_link(const shmccl_topo *topo, int gpu, shmccl_link link, int *generation,
                                   int *width);

/* A GPU that is not visible on the PCI bus, as in some containers, counts as far from all others. */
shmccl_status shmccl_topo_path(const shmccl_topo *topo, int from, int to, shmccl_path *path);
const char *shmccl_path_name(shmccl_path path); /* "PIX"; NULL if there is no such path */

/*
 * Fills `ring` with all GPUs, of which there may be SHMCCL_MAX_GPU_RANKS, in the order that crosses slow
 * links least. A communicator takes this order unless another lets it use P2P on every hop.
 */
shmccl_status shmccl_topo_ring(const shmccl_topo *topo, int *ring);

#ifdef __cplusplus
}
#endif

#endif
