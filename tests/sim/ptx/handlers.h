/* The handlers that the decoder puts into instructions, with the operands that each expects. */
#pragma once

#include "program.h"
#include "types.h"

/* ---- operations.c: one result from up to four sources, in each lane alone ---- */

typedef struct {
    const char *name; /* as in PTX, or with a space if it is only a step of other instructions */
    ptx_type type;    /* the instruction's last suffix */
    ptx_type result, sources[4];
    ptx_handler *execute;
} ptx_operation;

const ptx_operation *ptx_find_operation(const char *name, ptx_type type);

/* Runs `inner` in the <fenv.h> rounding mode in `immediate`. */
ptx_handler ptx_execute_rounded;

/* ---- access.c, atomic.c: `immediate` is added to the address ---- */

typedef enum {
    ATOMIC_ADD,
    ATOMIC_MIN,
    ATOMIC_MAX,
    ATOMIC_AND,
    ATOMIC_OR,
    ATOMIC_XOR,
    ATOMIC_INCREMENT,
    ATOMIC_DECREMENT,
    ATOMIC_EXCHANGE,
    ATOMIC_COMPARE_AND_SWAP,
} ptx_atomic;

ptx_handler ptx_execute_load;   /* elements, address */
ptx_handler ptx_execute_store;  /* address, elements */
ptx_handler ptx_execute_atomic; /* old value, address, b, c; a ptx_atomic in `variant` */
ptx_handler ptx_execute_fence;  /* `variant` is 1 for a fence statement, and 0 for a part of an access */

/* The acquiring part of a load or an atomic is no fence on a GPU. */
static inline bool ptx_is_fence(const ptx_instruction *instruction)
{
    return instruction->execute == ptx_execute_fence &&
           (instruction->variant || instruction->access.releases);
}

static inline bool ptx_is_system_fence(const ptx_instruction *instruction)
{
    return ptx_is_fence(instruction) && instruction->access.scope == SCOPE_SYSTEM;
}

/* ---- barriers.c ---- */

typedef enum {
    BARRIER_SYNC,
    BARRIER_ARRIVE,
    BARRIER_COUNT_TRUE,
    BARRIER_ALL,
    BARRIER_ANY
} ptx_barrier_kind;

ptx_handler ptx_execute_barrier; /* result, barrier, thread count or 0, predicate; the kind in `variant` */
ptx_handler ptx_execute_exit;

/* ---- warp_collectives.c ---- */

typedef enum {
    COLLECTIVE_SHUFFLE_UP,
    COLLECTIVE_SHUFFLE_DOWN,
    COLLECTIVE_SHUFFLE_BUTTERFLY,
    COLLECTIVE_SHUFFLE_INDEX,
    COLLECTIVE_VOTE_ALL,
    COLLECTIVE_VOTE_ANY,
    COLLECTIVE_VOTE_UNIFORM,
    COLLECTIVE_BALLOT,
    COLLECTIVE_MATCH_ANY,
    COLLECTIVE_SYNC,
} ptx_collective;

ptx_handler ptx_execute_collective; /* result, predicate, member mask, a, b, c; the kind in `variant` */

/* ---- intrinsics.c ---- */

typedef enum {
    SPECIAL_THREAD, /* this and the next three have the axis in `immediate` */
    SPECIAL_BLOCK_SIZE,
    SPECIAL_BLOCK,
    SPECIAL_GRID_SIZE,
    SPECIAL_LANE,
    SPECIAL_WARP,
    SPECIAL_LANES_BELOW,
    SPECIAL_ACTIVE_LANES,
    SPECIAL_DYNAMIC_SHARED_BYTES,
} ptx_special;

ptx_handler ptx_execute_special;       /* result; a ptx_special in `variant` */
ptx_handler ptx_execute_image_address; /* result; the offset in `immediate` */
ptx_handler ptx_execute_clock;         /* 64-bit result */
ptx_handler ptx_execute_sleep;
ptx_handler ptx_execute_trap;
ptx_handler ptx_execute_printf; /* result, format, arguments */
ptx_handler ptx_execute_assert; /* condition, file, line */
