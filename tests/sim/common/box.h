/* The description of a simulated box: its GPUs, what is wrong with them, and how hostile the runtime is.
 * One table of options serves box files, `gpusim --set`, GPUSIM_SET and `gpusim --help`. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum {
    BOX_MAX_GPUS = 16,
    BOX_TEXT_SIZE = 128
};

/* GPUs are numbered as the box lists them. A process may know them by other ordinals. */
typedef uint32_t gpu_set;

typedef struct {
    gpu_set from[BOX_MAX_GPUS];
} link_set;

typedef struct {
    unsigned domain, bus, device;
} bus_id;

typedef enum {
    WAITS_RIGHT,
    WAITS_NEVER_BLOCK,
    WAITS_UNSIGNED, /* "greater or equal" is not cyclic */
    WAITS_LOW_WORD, /* a 64-bit wait compares 32 bits */
    WAITS_STUCK,    /* one that had to block never ends */
} wait_behaviour;

/* Plain data, so that it can lie in shared memory. box.c says what each field means. */
typedef struct {
    char name[BOX_TEXT_SIZE];
    uint64_t gpus, compute_capability, multiprocessors, memory, driver_version;
    bus_id bus_ids[BOX_MAX_GPUS];
    char topology[BOX_TEXT_SIZE], link[BOX_TEXT_SIZE];
    link_set p2p, drop_writes, lose_writes, corrupt_writes, read_ones, hang;
    bool ipc_export, ipc_open, stream_operations, host_register, register_collisions, register_unfaulted;
    bool kernel_images, late_peer_writes;
    gpu_set corrupt_mapped, incoherent_mapped, corrupt_copies;
    wait_behaviour stream_waits;
    uint64_t pinned_limit, stream_write_limit;
    gpu_set display;
    uint64_t watchdog_ms;

    uint64_t seed, resident_blocks, queues, queue_depth, start_delay_ms, time_slice_ms;
    bool weak_memory, blocking_launches, blocking_first_launch, blocking_memory_calls, permute_ordinals;
    bool count_trips;
    uint64_t slow_stream;
    gpu_set slow_gpus;
    uint64_t fail_call, fail_call_error;
    char fail_call_name[BOX_TEXT_SIZE];
} box;

typedef struct {
    char text[512];
} box_error;

static inline bool gpu_set_has(gpu_set set, int gpu)
{
    return set >> gpu & 1;
}

static inline bool link_set_has(const link_set *links, int from, int to)
{
    return from != to && gpu_set_has(links->from[from], to);
}

void box_set_defaults(box *self);

/* On bad input, each of these fills in `error` and returns false. */
bool box_assign(box *self, const char *assignment, box_error *error);      /* "key=value" */
bool box_assign_all(box *self, const char *assignments, box_error *error); /* several, between spaces */
bool box_read_file(box *self, const char *path, box_error *error);         /* one a line; # comments */

void box_print_options(FILE *output);
