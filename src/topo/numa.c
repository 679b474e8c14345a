#include "topo/numa.h"

#include "base/error.h"
#include "base/numbers.h"

#include <limits.h>
#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MOST_NODES 1024
#define WORD_BITS (sizeof(unsigned long) * CHAR_BIT)

/* hwloc could do it, but only for a process that has paid for loading the topology. */
shmccl_status numa_move_to_node(void *start, size_t bytes, int node)
{
    if (node < 0 || node >= MOST_NODES)
        return error_set(SHMCCL_ERR_ARGUMENT, "there is no NUMA node %d", node);
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    uintptr_t first = round_up((uintptr_t)start, page);
    uintptr_t end = round_down((uintptr_t)start + bytes, page);
    if (first >= end)
        return SHMCCL_OK;

    /* Linux moves only the pages that are in this process's page tables. */
    for (uintptr_t address = first; address < end; address += page)
        (void)*(volatile const char *)address;
    unsigned long nodes[MOST_NODES / WORD_BITS] = {0};
    nodes[node / WORD_BITS] = 1UL << node % WORD_BITS;
    if (syscall(SYS_mbind, first, end - first, MPOL_PREFERRED, nodes, MOST_NODES + 1UL, MPOL_MF_MOVE) != 0)
        return error_system("cannot move memory to NUMA node %d", node);
    return SHMCCL_OK;
}
