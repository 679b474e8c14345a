/* Special registers, clocks, nanosleep, traps, assertions and printf. */
#include <time.h>

#include "regions.h"

enum {
    LONGEST_STRING = 4096
};

void ptx_execute_special(ptx_warp *warp, const ptx_instruction *instruction, uint32_t lanes)
{
    const ptx_grid *grid = warp->grid;
    ptx_operand result = instruction->operands[0];
    uint64_t axis = instruction->immediate;
    if (instruction->variant == SPECIAL_THREAD) {
        const uint32_t *coordinates = grid->thread_coordinates[axis] + warp->index * WARP_SIZE;
        WRITE_ROW(uint32_t, warp, result, lanes, coordinates[lane]);
    } else if (instruction->variant == SPECIAL_LANE) {
        WRITE_ROW(uint32_t, warp, result, lanes, (uint32_t)lane);
    } else if (instruction->variant == SPECIAL_LANES_BELOW) {
        WRITE_ROW(uint32_t, warp, result, lanes, ptx_lane_bit[lane] - 1);
    } else {
        const uint32_t uniform[] = {
            [SPECIAL_BLOCK_SIZE] = grid->launch.block[axis],
            [SPECIAL_BLOCK] = warp->block->coordinates[axis],
            [SPECIAL_GRID_SIZE] = grid->launch.grid[axis],
            [SPECIAL_WARP] = warp->index,
            [SPECIAL_ACTIVE_LANES] = lanes,
            [SPECIAL_DYNAMIC_SHARED_BYTES] = grid->launch.dynamic_shared_bytes,
        };
        ptx_broadcast(warp, result, lanes, false, uniform[instruction->variant]);
    }
}

void ptx_execute_image_address(ptx_warp *warp, const ptx_instruction *instruction, uint32_t lanes)
{
    ptx_broadcast(warp, instruction->operands[0], lanes, true,
                  warp->grid->launch.image_address + instruction->immediate);
}

/* All clocks count the CPU's nanoseconds. A loop that reads a clock is waiting, so each read counts as a poll
 * of a word that never changes. */
void ptx_execute_clock(ptx_warp *warp, const ptx_instruction *instruction, uint32_t lanes)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    ptx_broadcast(warp, instruction->operands[0], lanes, true,
                  now.tv_sec * UINT64_C(1000000000) + now.tv_nsec);
    ptx_polls_begin(warp);
    ptx_polls_record(warp, FIRST_WINDOW, 0);
}

void ptx_execute_sleep(ptx_warp *warp, const ptx_instruction *instruction, uint32_t lanes)
{
    (void)instruction;
    (void)lanes;
    ptx_polls_record_wait(warp);
}

void ptx_execute_trap(ptx_warp *warp, const ptx_instruction *instruction, uint32_t lanes)
{
    ptx_raise(warp, instruction, ptx_first_lane(lanes), PTX_FAULT_TRAP, "the kernel gave up");
}

/* One thread's call of printf or of a failed assertion. */
typedef struct {
    ptx_warp *warp;
    const ptx_instruction *instruction;
    uint32_t lane;
    uint64_t next_argument;
    uint32_t argument_count;
    FILE *output;
} device_call;

static void read_string(const device_call *call, uint64_t address, char *text, size_t size)
{
    size_t length = 0;
    while (length + 1 < size &&
           (text[length] = (char)ptx_peek(call->warp, call->instruction, call->lane, address + length, 1)))
        length++;
    text[length] = '\0';
}

void ptx_execute_assert(ptx_warp *warp, const ptx_instruction *instruction, uint32_t lanes)
{
    device_call call = {.warp = warp, .instruction = instruction, .lane = ptx_first_lane(lanes)};
    char condition[180];
    char file[180];
    read_string(&call, ptx_cell(warp, instruction->operands[0], call.lane, true), condition,
                sizeof condition);
    read_string(&call, ptx_cell(warp, instruction->operands[1], call.lane, true), file, sizeof file);
    ptx_raise(warp, instruction, call.lane, PTX_FAULT_ASSERT, "`%s` at %s:%u", condition, file,
              (unsigned)ptx_cell(warp, instruction->operands[2], call.lane, false));
}

static uint64_t next_argument(device_call *call, unsigned bytes)
{
    uint64_t address = ptx_align_up(call->next_argument, bytes);
    call->next_argument = address + bytes;
    call->argument_count++;
    return ptx_peek(call->warp, call->instruction, call->lane, address, bytes);
}

static void print_conversion(device_call *call, const char *conversion, char kind)
{
    if (kind == '%') {
        fputc('%', call->output);
    } else if (kind == 's') {
        char text[LONGEST_STRING] = "(null)";
        uint64_t address = next_argument(call, 8);
        if (address != 0)
            read_string(call, address, text, sizeof text);
        fprintf(call->output, conversion, text);
    } else if (kind == 'p') {
        fprintf(call->output, conversion, (void *)next_argument(call, 8));
    } else if (strchr("aAeEfFgG", kind)) {
        fprintf(call->output, conversion, ptx_double(next_argument(call, 8)));
    } else if (strpbrk(conversion, "lz")) {
        fprintf(call->output, conversion, next_argument(call, 8));
    } else {
        fprintf(call->output, conversion, (uint32_t)next_argument(call, 4));
    }
}

static void print_formatted(device_call *call, const char *format)
{
    while (*format != '\0') {
        if (*format != '%') {
            fputc(*format++, call->output);
            continue;
        }
        char conversion[32];
        size_t length = 1 + strspn(format + 1, "#+- .0123456789hlz");
        char kind = format[length++];
        if (kind == '\0' || !strchr("%aAcdeEfFgGiopsuxX", kind) || length >= sizeof conversion)
            ptx_raise(call->warp, call->instruction, call->lane, PTX_FAULT_UNKNOWN_INSTRUCTION,
                      "printf cannot do '%.*s'", (int)length, format);
        g_strlcpy(conversion, format, length + 1);
        print_conversion(call, conversion, kind);
        format += length;
    }
}

void ptx_execute_printf(ptx_warp *warp, const ptx_instruction *instruction, uint32_t lanes)
{
    FILE *output = warp->grid->launch.output ? warp->grid->launch.output : stdout;
    FOR_EACH_LANE (lane, lanes) {
        device_call call = {warp, instruction, lane, ptx_cell(warp, instruction->operands[2], lane, true),
                            0,    output};
        char format[LONGEST_STRING];
        read_string(&call, ptx_cell(warp, instruction->operands[1], lane, true), format, sizeof format);
        print_formatted(&call, format);
        ptx_set_cell(warp, instruction->operands[0], lane, false, call.argument_count);
    }
    fflush(output);
}
