/* The table of every address range that CUDA knows in this process. Steps may read it without the lock.
 *
 * Device addresses lie above the host's address space, so the host faults on them. They differ in each
 * process, have gaps between them and are never used twice. */
#pragma once

#include "runtime/storage.h"

typedef enum {
    REGION_DEVICE = 1 << 0,     /* cudaMalloc */
    REGION_POOL = 1 << 1,       /* cudaMallocAsync */
    REGION_VARIABLES = 1 << 2,  /* a module's __device__ variables */
    REGION_IMPORTED = 1 << 3,   /* cudaIpcOpenMemHandle */
    REGION_MANAGED = 1 << 4,    /* cudaMallocManaged */
    REGION_PINNED = 1 << 5,     /* cudaHostAlloc; the same address for host and device */
    REGION_REGISTERED = 1 << 6, /* cudaHostRegister, at the host's address */
    REGION_ALIAS = 1 << 7,      /* the same, at the device's */
    REGION_VIRTUAL = 1 << 8,    /* cuMemMap */
} region_kind;

enum {
    REGIONS_ON_DEVICE = REGION_DEVICE | REGION_POOL | REGION_VARIABLES | REGION_IMPORTED | REGION_VIRTUAL,
    REGIONS_ON_HOST = REGION_PINNED | REGION_REGISTERED | REGION_ALIAS,
};

typedef struct region {
    region_kind kind;
    uint64_t base, size;
    char *bytes;
    storage storage;     /* behind the kinds that are on a device */
    int gpu;             /* where the memory is */
    int context;         /* the GPU that was current when it was made */
    unsigned host_flags; /* of cudaHostAlloc or cudaHostRegister */
    struct region *alias;
    char *snapshot; /* of an alias, for the option incoherent_mapped */
    int open_count;
    atomic_bool is_exported;
    atomic_bool is_inaccessible; /* until its stream reaches the allocation, or cuMemSetAccess */
    _Atomic uint64_t freed_at;   /* 0, or the first sequence number that may no longer use it */
} region;

/* Adds a copy of `model`. It gets a device address, aligned like its bytes, if its base is 0. */
region *region_add(const region *model);

/* Reserves device addresses without adding a region, for cuMemAddressReserve. */
uint64_t region_reserve(uint64_t size);

/* Removes a region and its alias at once, and frees its memory. */
void region_remove(region *self);

/* The region around an address, or NULL. A freed one is found only by an operation from before the free. */
region *region_at(const void *address);
region *region_for_operation(uint64_t address, uint64_t sequence);

/* The region that begins exactly there, if its kind is in the mask `kinds`. */
region *region_based_at(const void *address, unsigned kinds);

bool region_holds(const region *self, uint64_t address, uint64_t size);
bool regions_overlap(uint64_t address, uint64_t size);
bool is_device_address(uint64_t address);

/* The host pointer for a range of a region. Untouched device memory is first filled with junk. */
char *region_bytes(const region *self, uint64_t address, uint64_t size);

/* Where a GPU's kernels and stream operations find the region's first byte. */
char *region_backing_for(const region *self, int gpu);

/* Iterates over the regions that are not freed and whose kind is in the mask. Start with `*position` at 0. */
region *regions_next(size_t *position, unsigned kinds);

uint64_t regions_total_size(unsigned kinds, gpu_set gpus);
