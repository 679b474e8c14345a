/* An interpreter for the PTX that nvcc emits. It knows nothing of the CUDA runtime: the caller loads a
 * module, makes a grid for each launch, runs that in slices, and says what lies at each global address.
 *
 * It is stricter than hardware. An instruction or modifier that it does not know is refused, every access is
 * checked for bounds and alignment, and registers, shared and local memory start as junk.
 *
 * Any number of threads may use one module. A grid is used by one thread at a time. Running out of host
 * memory aborts the process. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

typedef struct ptx_module ptx_module;
typedef struct ptx_kernel ptx_kernel; /* lives as long as its module */
typedef struct ptx_grid ptx_grid;

/* ---- Faults ---- */

typedef enum {
    PTX_FAULT_NONE,
    PTX_FAULT_UNKNOWN_INSTRUCTION, /* or any other text that cannot be decoded */
    PTX_FAULT_ILLEGAL_ADDRESS,
    PTX_FAULT_MISALIGNED,
    PTX_FAULT_TRAP,
    PTX_FAULT_ASSERT,
    PTX_FAULT_FORBIDDEN_ATOMIC,
    PTX_FAULT_DEADLOCK, /* the threads of a block wait at barriers that cannot complete */
    PTX_FAULT_RACE,     /* in shared memory */
} ptx_fault_kind;

typedef struct {
    ptx_fault_kind kind;
    char message[1024]; /* names the kind, the kernel, the PTX line and, in a run, the block and thread */
} ptx_fault;

/* ---- Modules ---- */

/* Copies and indexes the text; kernels are decoded on first use. Returns NULL and a fault for bad text. */
ptx_module *ptx_module_load(const char *text, size_t length, ptx_fault *fault);
void ptx_module_free(ptx_module *module);

/* A module's .global and .const variables lie in one image, of which each device has its own copy. The
 * caller allocates it as device memory, aligned to PTX_IMAGE_ALIGNMENT, and has it filled in once. */
enum {
    PTX_IMAGE_ALIGNMENT = 256
};
size_t ptx_module_image_size(const ptx_module *module); /* 0 if there are no variables */
void ptx_module_image_fill(const ptx_module *module, void *backing, uint64_t device_address);
bool ptx_module_find_variable(const ptx_module *module, const char *name, size_t *offset, size_t *size);

/* ---- Kernels ---- */

typedef struct {
    uint32_t offset, size;
} ptx_parameter;

typedef struct {
    const char *name;
    uint32_t parameter_count;
    const ptx_parameter *parameters;
    uint32_t parameter_bytes;
    uint32_t shared_bytes; /* static, for a block */
    uint32_t local_bytes;  /* for a thread */
    uint32_t max_threads;  /* in a block: the launch bounds, or 1024 */
    uint32_t ptx_version;  /* 90 for ".version 9.0" */
    uint32_t target;       /* 75 for ".target sm_75" */
} ptx_kernel_info;

/* Finds an entry by its mangled name, without decoding it. Returns NULL if there is none. */
ptx_kernel *ptx_module_find_kernel(ptx_module *module, const char *name);

/* Decodes the kernel if that has not been done. Returns NULL and a fault if it cannot be. */
const ptx_kernel_info *ptx_kernel_prepare(ptx_kernel *kernel, ptx_fault *fault);

/* ---- Global memory ---- */

/* A range with neither HOST nor PEER is the memory of the device that runs the kernel. */
enum {
    PTX_MEMORY_HOST = 1 << 0,
    PTX_MEMORY_PEER = 1 << 1,
    PTX_MEMORY_SHARED = 1 << 2,     /* other devices or processes can see it; implied by HOST and PEER */
    PTX_MEMORY_NO_ATOMICS = 1 << 3, /* atom and red fault */
    PTX_MEMORY_READ_ONLY = 1 << 4,
    PTX_MEMORY_DROPS_WRITES = 1 << 5, /* this and the next two model a faulty link */
    PTX_MEMORY_CORRUPTS_WRITES = 1 << 6,
    PTX_MEMORY_READS_ONES = 1 << 7,
    PTX_MEMORY_CORRUPTS_PLAIN_WRITES = 1 << 8, /* a byte of each warp's store; strong stores are right */
};

typedef struct {
    uint64_t base, size; /* device addresses; an access must lie wholly inside */
    void *backing;       /* where `base` is in this process; aligned like `base`, up to 16 bytes */
    uint32_t flags;
} ptx_range;

/* Finds the range that holds `address`, or returns false. Answers are kept until ptx_grid_run returns, and
 * no longer; the backing must stay mapped until then. Addresses from 2^62 up are the interpreter's own. */
typedef bool ptx_resolver(void *context, uint64_t address, ptx_range *range);

/* Bytes that instructions moved. A strong load that returns the same value as that warp's previous load of
 * the address is a repeated poll, and counts only in `polled`. An access in which all lanes of a warp name
 * one address counts once. */
typedef struct {
    uint64_t read, written, polled;
} ptx_bytes;

typedef struct {
    ptx_bytes host, peer;
} ptx_traffic;

/* ---- Grids ---- */

typedef struct {
    uint32_t grid[3], block[3]; /* the caller has checked them: none is 0, at most 1024 threads a block */
    uint32_t dynamic_shared_bytes;
    const void *parameters;   /* parameter_bytes bytes, laid out as the kernel's info says; copied */
    uint64_t image_address;   /* of the module's variables on this device */
    uint32_t resident_blocks; /* how many blocks may have started and not ended; 0 means 16 */
    uint64_t seed;            /* decides junk, the turns of blocks and warps, and weak-memory choices */
    bool strong_memory;       /* switches off the weak-memory model and the search for races */
    bool late_peer_writes;    /* see ptx_grid_land_writes; part of the weak-memory model */
    bool counts_trips;        /* see ptx_costs; it slows the run */
    ptx_resolver *resolve;
    void (*on_system_release)(void *context); /* called before each such release; may be NULL */
    void *context;                            /* passed to both callbacks */
    FILE *output;                             /* for the kernel's printf; NULL means stdout */
} ptx_launch;

typedef enum {
    PTX_RUN_DONE,
    PTX_RUN_PROGRESSED, /* there is more to do at once */
    PTX_RUN_POLLING,    /* every resident block is waiting: the caller should yield the CPU */
    PTX_RUN_FAULT,
} ptx_run_result;

/* A budget for ptx_grid_run that lasts for a few milliseconds at most. */
enum {
    PTX_DEFAULT_BUDGET = 50000
};

/* The kernel must have been prepared. Runs nothing and calls no resolver. */
ptx_grid *ptx_grid_create(const ptx_kernel *kernel, const ptx_launch *launch);

/* Runs about `budget` warp instructions, or fewer if the grid ends, faults or only polls. After DONE or
 * FAULT the grid cannot be run again. */
ptx_run_result ptx_grid_run(ptx_grid *grid, uint64_t budget, ptx_fault *fault);

/* With late_peer_writes, stores to peers' memory stay in flight after any release, even past the grid's end,
 * while other stores arrive. They land in order at this call, and then none is delayed for many releases.
 * A read of a peer's memory also lands them, and ends the delays. */
void ptx_grid_land_writes(ptx_grid *grid);
bool ptx_grid_has_writes_in_flight(const ptx_grid *grid);

/* The totals since the grid was made. */
const ptx_traffic *ptx_grid_traffic(const ptx_grid *grid);

typedef struct {
    uint32_t system_fences; /* the most that one thread ran, releases at system scope included */
    uint32_t link_trips; /* the longest chain of those and of reads across a link; 0 without counts_trips */
} ptx_costs;

/* For a grid that has ended. */
ptx_costs ptx_grid_costs(const ptx_grid *grid);

/* May be called on a grid that has not ended; stores that it has not published are lost. */
void ptx_grid_free(ptx_grid *grid);
