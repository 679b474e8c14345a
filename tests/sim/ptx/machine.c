/* What every part of a running grid uses: its random numbers, and raising a fault. */
#include "machine.h"

#include <stdarg.h>

/* SplitMix64. */
uint64_t ptx_random(ptx_grid *grid)
{
    uint64_t value = grid->random_state += UINT64_C(0x9e3779b97f4a7c15);
    value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
    return value ^ value >> 31;
}

void ptx_raise(ptx_warp *warp, const ptx_instruction *instruction, uint32_t lane, ptx_fault_kind kind,
               const char *format, ...)
{
    char detail[400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);

    ptx_grid *grid = warp->grid;
    const uint32_t *block = warp->block->coordinates;
    uint32_t thread = warp->index * WARP_SIZE + lane;
    char who[400];
    snprintf(who, sizeof who, "kernel %.300s, block (%u,%u,%u), thread (%u,%u,%u)", grid->kernel->info.name,
             block[0], block[1], block[2], grid->thread_coordinates[0][thread],
             grid->thread_coordinates[1][thread], grid->thread_coordinates[2][thread]);
    const char *text = grid->kernel->module->text;
    ptx_describe_fault(grid->fault, kind, detail, who, text, text + instruction->statement);
    longjmp(grid->escape, 1);
}
