/* A decoded kernel. One instruction works on all 32 lanes of a warp at once, so each value is a row of 32
 * cells. Cells have 64 bits for 64-bit types and 32 bits for all others. The bits above a 16-bit value mean
 * nothing, and a predicate is all zeros or all ones. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    WARP_SIZE = 32,
    MAX_WARPS = 32,
    MAX_OPERANDS = 6,
    MAX_VECTOR = 4,
    BARRIER_COUNT = 16
};

/* A row's byte offset in a bank, with the bank in the lowest bit. Until rows are assigned, a register's
 * operand holds twice its number in place of an offset. 0 is a constant row of zeros, and "no operand". */
typedef uint32_t ptx_operand;
enum {
    BANK_CONSTANTS,
    BANK_REGISTERS
};

/* Every state space but the global one has a window in the generic address space. Each shared variable has a
 * segment of its window to itself, so that an overrun does not land in the next one. */
typedef enum {
    SPACE_GENERIC,
    SPACE_GLOBAL,
    SPACE_SHARED,
    SPACE_LOCAL,
    SPACE_PARAMETER
} ptx_space;
#define FIRST_WINDOW (UINT64_C(1) << 62)
enum {
    WINDOW_BITS = 40,
    SHARED_SEGMENT_BITS = 20,
    DYNAMIC_SHARED_SEGMENT = 1,
    FIRST_STATIC_SEGMENT = 2
};

static inline uint64_t ptx_window(ptx_space space)
{
    return space <= SPACE_GLOBAL ? 0 : FIRST_WINDOW + ((uint64_t)space << WINDOW_BITS);
}

static inline ptx_space ptx_space_of(uint64_t address)
{
    uint64_t window = (address - FIRST_WINDOW) >> WINDOW_BITS;
    return window >= SPACE_SHARED && window <= SPACE_PARAMETER ? (ptx_space)window : SPACE_GLOBAL;
}

typedef enum {
    FLOW_NEXT,
    FLOW_MAY_SLEEP, /* goes on to the next instruction, after a sleep if the handler set should_sleep */
    FLOW_BRANCH,    /* to `immediate`, where the predicate in operand 0 differs from `variant` */
    FLOW_WAIT,      /* the handler parks the lanes; they go on to the next instruction when released */
    FLOW_END,
} ptx_flow;

typedef enum {
    SCOPE_DEVICE,
    SCOPE_SYSTEM,
    SCOPE_BLOCK
} ptx_scope;

typedef struct {
    uint8_t space, scope;
    uint8_t bytes, count; /* of one element, and of elements */
    bool is_signed : 1;
    bool strong : 1; /* volatile, relaxed, acquire or release */
    bool acquires : 1;
    bool releases : 1;
    bool non_coherent : 1;
} ptx_access;

typedef struct ptx_warp ptx_warp;
typedef struct ptx_instruction ptx_instruction;
typedef void ptx_handler(ptx_warp *warp, const ptx_instruction *instruction, uint32_t lanes);

struct ptx_instruction {
    ptx_handler *execute;
    ptx_handler *inner; /* for a handler that wraps another */
    uint64_t immediate;
    ptx_operand operands[MAX_OPERANDS]; /* destinations, then sources */
    uint32_t statement;                 /* its offset in the module's text */
    uint8_t flow, destination_count, variant, type;
    bool only_moves; /* it is part of a mov or ld statement, and computes nothing */
    ptx_access access;
};

typedef struct {
    uint32_t offset, size;
} ptx_shared_variable;

typedef struct {
    GArray *code;             /* of ptx_instruction */
    GByteArray *constants;    /* rows */
    GArray *shared_variables; /* of ptx_shared_variable, from FIRST_STATIC_SEGMENT on */
    uint32_t register_bytes;  /* for a warp */
} ptx_program;

/* Gives every register a row, sharing rows between registers that are never live at once. */
void ptx_allocate_registers(ptx_program *program, const bool *register_is_wide, uint32_t register_count);

static inline uint64_t ptx_align_up(uint64_t value, uint64_t alignment)
{
    return (value + alignment - 1) / alignment * alignment;
}
