/* What CUDA says about itself and its devices, as plain data. */
#pragma once

#include "topo/machine.h"

struct device {
    struct card card;
    int pci_domain, pci_bus, pci_device;
    bool has_watchdog;
    bool is_exclusive;      /* the compute mode allows only one process */
    uint64_t claimed_peers; /* the devices that the driver says it can access */
};

struct inventory {
    int runtime_version; /* 13000 for 13.0; 0 in a build without CUDA */
    int driver_version;  /* 0 without a driver */
    int error;           /* CUDA's, if it could not count the devices; 0 if it only found none */
    struct phrase why_none;
    int count; /* at most as many as a communicator can have */
    struct device devices[SHMCCL_MAX_GPU_RANKS];
    bool is_simulated;
};

/* Both start CUDA, so they are probes for isolate(). */

/* Fills in a zeroed inventory. Having no device is no failure. */
shmccl_status inventory_read(void *data);
/* `data` is a uint64_t of bytes. Halves it until that much shared memory can be pinned for device 0. */
shmccl_status inventory_try_pinning(void *data);
