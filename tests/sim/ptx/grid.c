/* Starts blocks in the order of their numbers, and runs the resident ones and their warps in seeded order. */
#include <fenv.h>

#include "peer_writes.h"
#include "trips.h"
#include "weak_memory.h"

enum {
    DEFAULT_RESIDENT_BLOCKS = 16,
    CACHE_LINE = 64,
    SHORTEST_WARP_TURN = 16,
    LONGEST_WARP_TURN = 2048,
    BLOCK_TURN = 16384,
};

static uint32_t random_below(ptx_grid *grid, uint32_t limit)
{
    return (uint32_t)((ptx_random(grid) >> 32) * limit >> 32);
}

static size_t whole_lines(size_t bytes)
{
    return ptx_align_up(bytes, CACHE_LINE);
}

static char *aligned_copy(const void *source, size_t bytes)
{
    char *copy = g_aligned_alloc(1, whole_lines(bytes + 1), CACHE_LINE);
    return bytes > 0 ? memcpy(copy, source, bytes) : copy;
}

static void fill_with_junk(ptx_grid *grid, void *storage, size_t bytes)
{
    uint64_t *words = storage;
    uint64_t junk = ptx_random(grid);
    for (size_t i = 0; i < bytes / sizeof *words; i++)
        words[i] = junk += UINT64_C(0x9e3779b97f4a7c15);
}

static ptx_block *start_block(ptx_grid *grid, uint64_t number)
{
    size_t register_bytes = grid->kernel->program.register_bytes;
    size_t warp_bytes = register_bytes + (size_t)grid->local_stride * WARP_SIZE;
    size_t static_bytes = whole_lines(grid->kernel->info.shared_bytes);
    size_t bytes =
        grid->warp_count * warp_bytes + static_bytes + whole_lines(grid->launch.dynamic_shared_bytes + 1);
    ptx_block *block = g_steal_pointer(&grid->reusable_block);
    char *storage = block ? block->storage : g_aligned_alloc(1, bytes, CACHE_LINE);
    if (!block)
        block = g_malloc(sizeof *block + grid->warp_count * sizeof *block->warps);
    fill_with_junk(grid, storage, bytes);

    const uint32_t *size = grid->launch.grid;
    *block = (ptx_block){
        .coordinates = {number % size[0], number / size[0] % size[1], number / size[0] / size[1]},
        .live_warps = UINT32_MAX >> (MAX_WARPS - grid->warp_count),
        .storage = storage,
        .shared_memory = storage + grid->warp_count * warp_bytes,
        .dynamic_shared_memory = storage + grid->warp_count * warp_bytes + static_bytes,
    };
    for (uint32_t index = 0; index < grid->warp_count; index++) {
        uint32_t lanes = UINT32_MAX >> (WARP_SIZE - MIN(grid->thread_count - index * WARP_SIZE, WARP_SIZE));
        block->warps[index] = (ptx_warp){
            .banks = {[BANK_CONSTANTS] = grid->constants, [BANK_REGISTERS] = storage + index * warp_bytes},
            .grid = grid,
            .block = block,
            .local_memory = storage + index * warp_bytes + register_bytes,
            .index = index,
            .live_lanes = lanes,
            .path_count = 1,
            .paths = {{0, lanes, PATH_READY}},
        };
    }
    if (grid->launch.counts_trips)
        ptx_trips_begin_block(block, grid);
    return block;
}

static void free_memory_model_state(ptx_block *block)
{
    g_free(g_steal_pointer(&block->shadow_bytes));
    ptx_polls_free(g_steal_pointer(&block->polls));
    ptx_trips_free(g_steal_pointer(&block->trips));
    ptx_weak_free(g_steal_pointer(&block->weak));
}

static void free_block(ptx_block *block)
{
    if (!block)
        return;
    free_memory_model_state(block);
    g_aligned_free(block->storage);
    g_free(block);
}

/* Replaces a finished block by the next one, or shrinks the list of resident blocks if none is left. */
static void retire_block(ptx_grid *grid, ptx_resident *resident)
{
    free_memory_model_state(resident->block);
    free_block(grid->reusable_block);
    grid->reusable_block = resident->block;
    grid->epoch++;
    if (grid->next_block < grid->block_count)
        *resident = (ptx_resident){grid->next_block++, NULL};
    else
        *resident = grid->residents[--grid->resident_count];
}

/* Called when no path of the block is ready. That is a deadlock unless some path is asleep. */
static void check_for_deadlock(ptx_grid *grid, ptx_block *block)
{
    FOR_EACH_LANE (index, block->live_warps)
        for (uint32_t i = 0; i < block->warps[index].path_count; i++)
            if (block->warps[index].paths[i].state == PATH_ASLEEP)
                return;
    ptx_warp *warp = &block->warps[ptx_first_lane(block->live_warps)];
    ptx_raise(warp, &grid->code[warp->paths[0].position], ptx_first_lane(warp->paths[0].lanes),
              PTX_FAULT_DEADLOCK, "every thread of the block waits for one that will not come");
}

/* Gives each warp one turn, in seeded order and of seeded length. */
static uint64_t run_warps(ptx_grid *grid, ptx_block *block)
{
    uint8_t order[MAX_WARPS] = {0};
    for (uint32_t i = 0; i < grid->warp_count; i++) {
        uint32_t other = random_below(grid, i + 1);
        order[i] = order[other];
        order[other] = (uint8_t)i;
    }
    uint64_t used = 0;
    for (uint32_t i = 0; i < grid->warp_count && block->paused_slices == 0; i++)
        used += ptx_warp_run(&block->warps[order[i]],
                             SHORTEST_WARP_TURN + random_below(grid, LONGEST_WARP_TURN - SHORTEST_WARP_TURN));
    return used;
}

static uint64_t run_block(ptx_grid *grid, ptx_resident *resident, uint64_t budget)
{
    if (!resident->block)
        resident->block = start_block(grid, resident->number);
    ptx_block *block = resident->block;
    uint64_t used = 0;
    while (used < budget && block->live_warps != 0 && block->paused_slices == 0) {
        uint64_t spent = run_warps(grid, block);
        if (spent == 0) {
            check_for_deadlock(grid, block);
            break;
        }
        used += spent;
    }
    if (block->live_warps == 0 && block->paused_slices == 0 && ptx_weak_end_block(block))
        retire_block(grid, resident);
    return used;
}

static void wake_blocks(ptx_grid *grid)
{
    for (uint32_t i = 0; i < grid->resident_count; i++) {
        ptx_block *block = grid->residents[i].block;
        if (!block)
            continue;
        block->paused_slices -= block->paused_slices > 0;
        ptx_weak_begin_slice(block);
        FOR_EACH_LANE (index, block->live_warps)
            ptx_warp_wake(&block->warps[index], PATH_ASLEEP);
    }
}

static ptx_run_result run_slice(ptx_grid *grid, uint64_t budget)
{
    uint64_t first_epoch = ++grid->epoch;
    grid->ranges_resolved = 0;
    wake_blocks(grid);

    /* Goes round the resident blocks from a seeded one, until a whole round has found nothing to run. */
    uint64_t used = 0;
    uint32_t at = random_below(grid, grid->resident_count);
    for (uint32_t idle = 0; idle < grid->resident_count && used < budget; at++) {
        uint64_t epoch = grid->epoch;
        uint64_t spent =
            run_block(grid, &grid->residents[at % grid->resident_count], MIN(budget - used, BLOCK_TURN));
        idle = spent == 0 && epoch == grid->epoch ? idle + 1 : 0;
        used += spent;
    }
    if (grid->resident_count == 0)
        return PTX_RUN_DONE;
    bool has_progressed = used >= budget || grid->epoch != first_epoch;
    grid->idle_slices = has_progressed ? 0 : grid->idle_slices + 1;
    return has_progressed ? PTX_RUN_PROGRESSED : PTX_RUN_POLLING;
}

static ptx_run_result run_until_fault(ptx_grid *grid, uint64_t budget)
{
    if (setjmp(grid->escape))
        return PTX_RUN_FAULT;
    return run_slice(grid, budget);
}

ptx_run_result ptx_grid_run(ptx_grid *grid, uint64_t budget, ptx_fault *fault)
{
    /* The caller's rounding and flush-to-zero modes are not the GPU's. */
    fenv_t environment;
    fegetenv(&environment);
    fesetenv(FE_DFL_ENV);
    grid->fault = fault;
    ptx_run_result result = run_until_fault(grid, budget);
    fesetenv(&environment);
    return result;
}

static void number_threads(ptx_grid *grid)
{
    const uint32_t *size = grid->launch.block;
    for (uint32_t thread = 0; thread < grid->thread_count; thread++) {
        grid->thread_coordinates[0][thread] = thread % size[0];
        grid->thread_coordinates[1][thread] = thread / size[0] % size[1];
        grid->thread_coordinates[2][thread] = thread / size[0] / size[1];
    }
}

ptx_grid *ptx_grid_create(const ptx_kernel *kernel, const ptx_launch *launch)
{
    ptx_grid *grid = g_new0(ptx_grid, 1);
    grid->kernel = kernel;
    grid->code = &g_array_index(kernel->program.code, ptx_instruction, 0);
    grid->launch = *launch;
    grid->parameters = aligned_copy(launch->parameters, kernel->info.parameter_bytes);
    grid->constants = aligned_copy(kernel->program.constants->data, kernel->program.constants->len);
    grid->thread_count = launch->block[0] * launch->block[1] * launch->block[2];
    grid->warp_count = (grid->thread_count + WARP_SIZE - 1) / WARP_SIZE;
    grid->local_stride = (uint32_t)ptx_align_up(kernel->info.local_bytes, 16);
    grid->random_state = launch->seed;
    number_threads(grid);
    ptx_peer_writes_begin(grid);

    uint32_t resident_limit = launch->resident_blocks ? launch->resident_blocks : DEFAULT_RESIDENT_BLOCKS;
    grid->block_count = (uint64_t)launch->grid[0] * launch->grid[1] * launch->grid[2];
    grid->resident_count = (uint32_t)MIN(resident_limit, grid->block_count);
    grid->residents = g_new0(ptx_resident, grid->resident_count);
    for (uint32_t i = 0; i < grid->resident_count; i++) {
        uint32_t other = random_below(grid, i + 1);
        grid->residents[i] = grid->residents[other];
        grid->residents[other].number = grid->next_block++;
    }
    return grid;
}

const ptx_traffic *ptx_grid_traffic(const ptx_grid *grid)
{
    return &grid->traffic;
}

ptx_costs ptx_grid_costs(const ptx_grid *grid)
{
    return grid->costs;
}

void ptx_grid_free(ptx_grid *grid)
{
    if (!grid)
        return;
    for (uint32_t i = 0; i < grid->resident_count; i++)
        free_block(grid->residents[i].block);
    free_block(grid->reusable_block);
    ptx_peer_writes_end(grid);
    g_free(grid->residents);
    g_aligned_free(grid->constants);
    g_aligned_free(grid->parameters);
    g_free(grid);
}
