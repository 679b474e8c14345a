/* Turns a kernel's text into a program. A statement becomes a few simple instructions that pass values in
 * temporary registers, so a modifier such as .ftz or a guard adds an instruction and needs no handler of its
 * own.
 *
 * The sections below are in the order of their dependencies, and decoder.c uses them all. */
#pragma once

#include "handlers.h"
#include "module.h"

typedef enum {
    SYMBOL_REGISTER,
    SYMBOL_VARIABLE,
    SYMBOL_LABEL,
    SYMBOL_BRANCH_TABLE
} ptx_symbol_kind;

typedef struct {
    ptx_token name;
    ptx_symbol_kind kind;
    ptx_space space;
    uint64_t value; /* the first register, the address in its space, the instruction, or the text's offset */
    uint32_t register_count; /* for name<N> */
} ptx_symbol;

/* The symbols of one scope, which is a pair of braces. */
typedef struct ptx_symbol_table {
    struct ptx_symbol_table *outer;
    GHashTable *symbols;
} ptx_symbol_table;

/* A function whose body is being decoded. The chain of callers reveals recursion. */
typedef struct ptx_inlined_call {
    struct ptx_inlined_call *caller;
    const ptx_kernel *function;
} ptx_inlined_call;

typedef struct {
    ptx_reader reader;
    ptx_kernel *kernel;
    char opcode[96]; /* of this statement, less the modifiers taken so far */

    ptx_symbol_table *current_table, *module_table;
    GPtrArray *all_tables;
    GArray *branches; /* whose labels are looked up at the end */
    ptx_inlined_call *inlined_call;
    uint32_t local_top;

    GArray *register_is_wide; /* of bool */
    uint32_t first_temporary; /* of this statement */
    ptx_operand carry;
    GHashTable *constants[2]; /* narrow and wide: from the value to its operand */
} ptx_decoder;

/* ---- symbols.c: scopes and variables ---- */

/* Makes a new, empty scope the current one. */
void ptx_open_symbol_table(ptx_decoder *decoder, ptx_symbol_table *outer);
void ptx_free_symbol_table(gpointer entry);
void ptx_declare(ptx_symbol_table *table, ptx_symbol symbol);
/* Searches a scope and those around it. For a name within a range of registers, such as %r5 in %r<16>,
 * `value` is the number of that one register. */
bool ptx_find_declared(const ptx_symbol_table *table, ptx_token name, ptx_symbol *symbol);
/* The same from the current scope, and then among the module's variables. */
bool ptx_find_symbol(ptx_decoder *decoder, ptx_token name, ptx_symbol *symbol);

/* Allocates at the end of a state space of which `*top` bytes are in use, and returns the offset. */
uint32_t ptx_reserve(ptx_decoder *decoder, uint32_t *top, uint64_t bytes, uint32_t alignment);
/* These give a variable its address. A shared one of 0 bytes is the dynamic shared memory. */
ptx_symbol ptx_place_shared(ptx_decoder *decoder, ptx_token name, uint64_t bytes, uint32_t alignment);
ptx_symbol ptx_place_local(ptx_decoder *decoder, const ptx_declaration *declaration);

/* ---- operands.c: modifiers, operands and new instructions ---- */

/* These remove what they find from the opcode. `choices` is a list with spaces; -1 means none of them. */
bool ptx_take(ptx_decoder *decoder, const char *modifier);
int ptx_take_one_of(ptx_decoder *decoder, const char *choices);
int ptx_require_one_of(ptx_decoder *decoder, const char *choices);
ptx_type ptx_take_type(ptx_decoder *decoder);
/* Returns the <fenv.h> mode for .rn, .rz, .rm or .rp, or -1. */
int ptx_take_rounding(ptx_decoder *decoder);
bool ptx_opcode_is(const ptx_decoder *decoder, const char *choices);
_Noreturn void ptx_refuse_form(ptx_decoder *decoder);

ptx_operand ptx_new_register(ptx_decoder *decoder, bool is_wide);
bool ptx_register_is_wide(const ptx_decoder *decoder, ptx_operand operand);
ptx_operand ptx_constant(ptx_decoder *decoder, ptx_type type, uint64_t bits);
/* The address of a variable in its own space. */
ptx_operand ptx_address_of(ptx_decoder *decoder, const ptx_symbol *variable, uint64_t offset, ptx_type type);

/* Each of these skips a comma first. The destination "_" is a register that nobody reads. */
ptx_operand ptx_read_destination(ptx_decoder *decoder, ptx_type type);
ptx_operand ptx_read_source(ptx_decoder *decoder, ptx_type type);
/* Skips a comma, and says whether the statement has another operand. */
bool ptx_has_operand(ptx_decoder *decoder);

/* Appends an instruction. The pointer is valid until the next one is added. */
ptx_instruction *ptx_emit(ptx_decoder *decoder, ptx_instruction instruction);
/* Adds an instruction whose only destination is a new temporary, and returns that. */
ptx_operand ptx_emit_value(ptx_decoder *decoder, ptx_type type, ptx_instruction instruction);
const ptx_operation *ptx_require_operation(ptx_decoder *decoder, const char *name, ptx_type type);
ptx_operand ptx_apply(ptx_decoder *decoder, const char *name, ptx_type type, const ptx_operand sources[4]);
#define COMPUTE(decoder, name, type, ...) ptx_apply(decoder, name, type, (ptx_operand[4]){__VA_ARGS__})
/* Makes the last instruction round in that mode, unless it is -1. */
void ptx_round_last(ptx_decoder *decoder, int mode);
/* Extends the value if the destination is wider. A temporary must not be used after it is assigned. */
void ptx_assign(ptx_decoder *decoder, ptx_operand destination, ptx_operand value, ptx_type type);

/* ---- branches.c ---- */

GArray *ptx_new_branch_list(void);
/* Branches where `predicate` equals `when`. The operand 0 is a predicate that is always false. */
void ptx_emit_branch(ptx_decoder *decoder, ptx_token label, ptx_operand predicate, bool when);
/* The same without a label. Returns the instruction's index, for the caller to set its target. */
guint ptx_emit_unresolved_branch(ptx_decoder *decoder, ptx_operand predicate, bool when);
/* In an inlined function, a branch to the label that ptx_declare_return_label puts at its end. */
void ptx_emit_return(ptx_decoder *decoder);
void ptx_declare_return_label(ptx_decoder *decoder);
void ptx_resolve_branches(ptx_decoder *decoder);

/* ---- The instructions. Each decoder reads the operands, and takes the modifiers that it knows. ---- */

typedef void ptx_statement_decoder(ptx_decoder *decoder);

/* decode_arithmetic.c */
ptx_statement_decoder ptx_decode_operation, ptx_decode_move, ptx_decode_setp, ptx_decode_set;
ptx_statement_decoder ptx_decode_convert;

/* decode_memory.c */
ptx_statement_decoder ptx_decode_load, ptx_decode_store, ptx_decode_atomic, ptx_decode_fence;
ptx_statement_decoder ptx_decode_cvta, ptx_decode_isspacep;

/* decode_control.c */
ptx_statement_decoder ptx_decode_indexed_branch, ptx_decode_end, ptx_decode_barrier;
ptx_statement_decoder ptx_decode_shuffle, ptx_decode_vote, ptx_decode_match, ptx_decode_activemask;
ptx_statement_decoder ptx_decode_nanosleep;
/* Emits a call of vprintf or __assertfail. Returns false for any other function. */
bool ptx_emit_builtin_call(ptx_decoder *decoder, ptx_token name, const ptx_symbol *arguments, int count);
