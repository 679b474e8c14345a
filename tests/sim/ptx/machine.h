/* The state of a running grid. The lanes of a warp that are at the same instruction form a path and run
 * together. Paths diverge at branches, wait independently, and reconverge where they reach the same
 * instruction. A slice is one call of ptx_grid_run. */
#pragma once

#include "handlers.h"
#include "module.h"

#define FOR_EACH_LANE(lane, lanes)                                                  \
    for (uint32_t lane##_rest = (lanes), (lane) = 0;                                \
         lane##_rest != 0 && ((lane) = (uint32_t)__builtin_ctz(lane##_rest), true); \
         lane##_rest &= lane##_rest - 1)

typedef enum {
    PATH_READY,
    PATH_DEFERRED, /* has run for long, and lets the warp's other paths go first */
    PATH_ASLEEP,   /* polls, and waits for the next slice */
    PATH_AT_COLLECTIVE,
    PATH_AT_BARRIER, /* plus the barrier's number */
} ptx_path_state;

typedef struct {
    uint32_t position, lanes, state;
} ptx_path;

typedef struct ptx_block ptx_block;
typedef struct ptx_shadow_byte ptx_shadow_byte;
typedef struct ptx_polls ptx_polls;
typedef struct ptx_trips ptx_trips;
typedef struct ptx_weak ptx_weak;

struct ptx_warp {
    char *banks[2];
    ptx_grid *grid;
    ptx_block *block;
    char *local_memory;
    uint32_t index, live_lanes;
    uint32_t failed_polls; /* since it last slept */
    uint32_t diverged_for; /* instructions for which some ready path has had to wait */
    bool should_sleep;     /* a handler has asked for the running path to sleep */
    uint32_t path_count;
    ptx_path paths[WARP_SIZE];                      /* all but the running one */
    uint32_t inputs[WARP_SIZE], members[WARP_SIZE]; /* of lanes at a collective */
    uint32_t system_fences[WARP_SIZE];
};

typedef struct {
    uint32_t complete_warps;
    uint32_t expected_warps; /* a count, or 0 for all that live */
    uint32_t arrived[MAX_WARPS], votes[MAX_WARPS];
} ptx_barrier;

struct ptx_block {
    uint32_t coordinates[3];
    uint32_t live_warps;
    uint32_t paused_slices; /* slices to skip, so that others run while its stores are buffered */
    char *storage;          /* registers, local and shared memory */
    char *shared_memory, *dynamic_shared_memory;
    uint32_t barriers_passed; /* of the block, or of any of its warps */
    ptx_shadow_byte *shadow_bytes;
    ptx_polls *polls;
    ptx_trips *trips; /* NULL unless they are counted */
    ptx_weak *weak;
    ptx_barrier barriers[BARRIER_COUNT];
    ptx_warp warps[];
};

/* A resident block. */
typedef struct {
    uint64_t number;
    ptx_block *block; /* NULL until it first runs */
} ptx_resident;

enum {
    RANGE_CACHE_SIZE = 32
};

struct ptx_grid {
    const ptx_kernel *kernel;
    const ptx_instruction *code;
    ptx_launch launch;
    char *parameters, *constants;
    uint32_t thread_count, warp_count, local_stride;
    uint32_t thread_coordinates[3][MAX_WARPS * WARP_SIZE];

    uint64_t block_count, next_block;
    ptx_resident *residents;
    uint32_t resident_count;
    ptx_block *reusable_block;

    uint64_t random_state;
    uint64_t epoch;       /* grows with each slice, and with any event that could end a wait */
    uint32_t idle_slices; /* in a row */
    ptx_traffic traffic;
    ptx_costs costs;
    GArray *in_flight; /* NULL unless stores to peers may be delayed */
    uint64_t releases, next_delayed_release;
    bool is_delaying;

    ptx_range ranges[RANGE_CACHE_SIZE];
    uint32_t ranges_resolved; /* in this slice */
    ptx_fault *fault;
    jmp_buf escape;
};

/* ---- Rows ---- */

#define LANE_BITS(n) 1U << (n), 2U << (n), 4U << (n), 8U << (n)
/* A table, so that loops over lanes vectorise without variable shifts. */
static const uint32_t ptx_lane_bit[WARP_SIZE] = {LANE_BITS(0),  LANE_BITS(4),  LANE_BITS(8),  LANE_BITS(12),
                                                 LANE_BITS(16), LANE_BITS(20), LANE_BITS(24), LANE_BITS(28)};

static inline void *ptx_row(const ptx_warp *warp, ptx_operand operand)
{
    return warp->banks[operand & 1] + (operand & ~1U);
}

static inline uint64_t ptx_cell(const ptx_warp *warp, ptx_operand operand, uint32_t lane, bool is_wide)
{
    const void *row = ptx_row(warp, operand);
    return is_wide ? ((const uint64_t *)row)[lane] : ((const uint32_t *)row)[lane];
}

static inline void ptx_set_cell(ptx_warp *warp, ptx_operand operand, uint32_t lane, bool is_wide,
                                uint64_t value)
{
    void *row = ptx_row(warp, operand);
    if (is_wide)
        ((uint64_t *)row)[lane] = value;
    else
        ((uint32_t *)row)[lane] = (uint32_t)value;
}

/* Sets the cells of `lanes` to `value`, an expression of `lane` that reads no cell of another lane. */
#define WRITE_ROW(cell, warp, operand, lanes, value)                                                      \
    do {                                                                                                  \
        typedef cell row_cell;                                                                            \
        row_cell *row = ptx_row(warp, operand);                                                           \
        row_cell values[WARP_SIZE];                                                                       \
        for (int lane = 0; lane < WARP_SIZE; lane++)                                                      \
            values[lane] = (value);                                                                       \
        if ((lanes) == (warp)->live_lanes) {                                                              \
            for (int lane = 0; lane < WARP_SIZE; lane++)                                                  \
                row[lane] = values[lane];                                                                 \
        } else {                                                                                          \
            for (int lane = 0; lane < WARP_SIZE; lane++)                                                  \
                row[lane] ^= (row[lane] ^ values[lane]) & -(row_cell)(((lanes)&ptx_lane_bit[lane]) != 0); \
        }                                                                                                 \
    } while (0)

static inline void ptx_broadcast(ptx_warp *warp, ptx_operand operand, uint32_t lanes, bool is_wide,
                                 uint64_t value)
{
    if (is_wide)
        WRITE_ROW(uint64_t, warp, operand, lanes, value);
    else
        WRITE_ROW(uint32_t, warp, operand, lanes, (uint32_t)value);
}

static inline uint32_t ptx_true_lanes(const ptx_warp *warp, ptx_operand predicate)
{
    const uint32_t *row = ptx_row(warp, predicate);
    uint32_t lanes = 0;
    for (int lane = 0; lane < WARP_SIZE; lane++)
        lanes |= row[lane] & ptx_lane_bit[lane];
    return lanes;
}

static inline uint32_t ptx_first_lane(uint32_t lanes)
{
    return (uint32_t)__builtin_ctz(lanes);
}

/* ---- machine.c ---- */

uint64_t ptx_random(ptx_grid *grid);

/* Ends the slice with a fault. */
_Noreturn void ptx_raise(ptx_warp *warp, const ptx_instruction *instruction, uint32_t lane,
                         ptx_fault_kind kind, const char *format, ...) G_GNUC_PRINTF(5, 6);

/* ---- warp.c ---- */

/* Runs up to `budget` instructions and returns how many. 0 means that no path is ready. */
uint32_t ptx_warp_run(ptx_warp *warp, uint32_t budget);
void ptx_warp_add_path(ptx_warp *warp, uint32_t position, uint32_t lanes, uint32_t state);
/* Makes the paths in that state ready, where they stand. Returns whether there were any. */
bool ptx_warp_wake(ptx_warp *warp, ptx_path_state state);

/* ---- warp_collectives.c ---- */

/* Completes those collectives whose live members have all arrived. */
void ptx_complete_collectives(ptx_warp *warp);

/* ---- polls.c: detects warps that spin ---- */

/* Called once for each instruction, before its strong reads are recorded. */
void ptx_polls_begin(ptx_warp *warp);

typedef enum {
    POLL_FRESH,
    POLL_REPEATED,
    POLL_SAME_REQUEST
} ptx_poll;

/* Records a strong read. A warp that keeps reading the same value while the epoch stands still is
 * put to sleep. */
ptx_poll ptx_polls_record(ptx_warp *warp, uint64_t address, uint64_t value);
void ptx_polls_record_wait(ptx_warp *warp);
void ptx_polls_free(ptx_polls *polls);
