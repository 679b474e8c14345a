/* Loads hwloc's view of this machine, or of a file. */
#pragma once

#include <shmccl/shmccl.h>

#include <hwloc.h>

/* It has PCI devices and all CPUs, allowed or not. The caller destroys it. An error says what is wrong. */
shmccl_status source_load(const char *xml_file, hwloc_topology_t *topology);
/* The same for this machine without its devices, which take most of the time. */
shmccl_status source_load_cpus(hwloc_topology_t *topology);
