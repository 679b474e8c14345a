/* The decoder's building blocks: taking modifiers off an opcode, reading operands
 * and emitting instructions. */
#include "decoder.h"

#include <fenv.h>

/* The index of a word in a space-separated list, or -1. */
static int position_in(const char *choices, const char *word, size_t length)
{
    for (int position = 0;; position++) {
        size_t matched = 0;
        while (matched < length && choices[matched] == word[matched])
            matched++;
        for (choices += matched; *choices != ' ' && *choices != '\0'; choices++)
            matched = SIZE_MAX;
        if (matched == length)
            return position;
        if (*choices++ == '\0')
            return -1;
    }
}

int ptx_take_one_of(ptx_decoder *decoder, const char *choices)
{
    for (char *dot = strchrnul(decoder->opcode, '.'); *dot != '\0';) {
        char *end = strchrnul(dot + 1, '.');
        int position = position_in(choices, dot + 1, end - dot - 1);
        if (position >= 0) {
            memmove(dot, end, strlen(end) + 1);
            return position;
        }
        dot = end;
    }
    return -1;
}

bool ptx_take(ptx_decoder *decoder, const char *modifier)
{
    return ptx_take_one_of(decoder, modifier) >= 0;
}

int ptx_require_one_of(ptx_decoder *decoder, const char *choices)
{
    int position = ptx_take_one_of(decoder, choices);
    if (position < 0)
        ptx_refuse(&decoder->reader, "expected one of these modifiers: %s", choices);
    return position;
}

ptx_type ptx_take_type(ptx_decoder *decoder)
{
    char *dot = strrchr(decoder->opcode, '.');
    ptx_type type = dot ? ptx_type_named(dot + 1, strlen(dot + 1)) : TYPE_NONE;
    if (type == TYPE_NONE)
        ptx_refuse_form(decoder);
    *dot = '\0';
    return type;
}

int ptx_take_rounding(ptx_decoder *decoder)
{
    static const int modes[] = {-1, FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    return modes[1 + ptx_take_one_of(decoder, "rn rz rm rp")];
}

bool ptx_opcode_is(const ptx_decoder *decoder, const char *choices)
{
    return position_in(choices, decoder->opcode, strchrnul(decoder->opcode, '.') - decoder->opcode) >= 0;
}

void ptx_refuse_form(ptx_decoder *decoder)
{
    ptx_refuse(&decoder->reader, "this form of '%s' is not known", decoder->opcode);
}

static ptx_operand register_operand(uint64_t number)
{
    return (ptx_operand)number * 2 | BANK_REGISTERS;
}

ptx_operand ptx_new_register(ptx_decoder *decoder, bool is_wide)
{
    g_array_append_val(decoder->register_is_wide, is_wide);
    return register_operand(decoder->register_is_wide->len - 1);
}

bool ptx_register_is_wide(const ptx_decoder *decoder, ptx_operand operand)
{
    return ((const bool *)decoder->register_is_wide->data)[operand / 2];
}

ptx_operand ptx_constant(ptx_decoder *decoder, ptx_type type, uint64_t bits)
{
    bool is_wide = ptx_is_wide(type);
    if (type == TYPE_PRED)
        bits = bits ? UINT32_MAX : 0;
    gpointer key = GSIZE_TO_POINTER(is_wide ? bits : (uint32_t)bits);
    gpointer known = NULL;
    if (g_hash_table_lookup_extended(decoder->constants[is_wide], key, NULL, &known))
        return GPOINTER_TO_UINT(known);

    GByteArray *rows = decoder->kernel->program.constants;
    ptx_operand operand = rows->len | BANK_CONSTANTS;
    for (int lane = 0; lane < WARP_SIZE; lane++)
        g_byte_array_append(rows, (const guint8 *)&bits, is_wide ? 8 : 4);
    g_hash_table_insert(decoder->constants[is_wide], key, GUINT_TO_POINTER(operand));
    return operand;
}

ptx_operand ptx_address_of(ptx_decoder *decoder, const ptx_symbol *variable, uint64_t offset, ptx_type type)
{
    if (variable->space != SPACE_GLOBAL)
        return ptx_constant(decoder, type, variable->value + offset);
    if (!ptx_is_wide(type))
        ptx_refuse(&decoder->reader, "the address of a global variable has 64 bits");
    return ptx_emit_value(
        decoder, type,
        (ptx_instruction){.execute = ptx_execute_image_address, .immediate = variable->value + offset});
}

bool ptx_has_operand(ptx_decoder *decoder)
{
    ptx_accept(&decoder->reader, ",");
    return !ptx_token_is(decoder->reader.next, ";");
}

static ptx_operand checked_register(ptx_decoder *decoder, const ptx_symbol *symbol, ptx_type type)
{
    ptx_operand operand = register_operand(symbol->value);
    if (symbol->kind != SYMBOL_REGISTER || (ptx_is_wide(type) && !ptx_register_is_wide(decoder, operand)))
        ptx_refuse(&decoder->reader, "'%.*s' is not a register of the right size", symbol->name.length,
                   symbol->name.start);
    return operand;
}

ptx_operand ptx_read_destination(ptx_decoder *decoder, ptx_type type)
{
    ptx_accept(&decoder->reader, ",");
    ptx_token name = ptx_read(&decoder->reader);
    if (ptx_token_is(name, "_"))
        return ptx_new_register(decoder, ptx_is_wide(type));
    ptx_symbol symbol;
    if (!ptx_find_symbol(decoder, name, &symbol))
        ptx_refuse(&decoder->reader, "'%.*s' is not declared", name.length, name.start);
    return checked_register(decoder, &symbol, type);
}

static ptx_operand emit_special(ptx_decoder *decoder, ptx_special special, int axis)
{
    return ptx_emit_value(
        decoder, TYPE_U32,
        (ptx_instruction){.execute = ptx_execute_special, .variant = special, .immediate = axis});
}

/* Returns 0 if the name is no special register with 32 bits. */
static ptx_operand read_narrow_special(ptx_decoder *decoder, ptx_token name)
{
    int position = position_in("%tid.x %tid.y %tid.z %ntid.x %ntid.y %ntid.z "
                               "%ctaid.x %ctaid.y %ctaid.z %nctaid.x %nctaid.y %nctaid.z",
                               name.start, name.length);
    if (position >= 0)
        return emit_special(decoder, SPECIAL_THREAD + position / 3, position % 3);
    position = position_in("%laneid %warpid %lanemask_lt", name.start, name.length);
    if (position >= 0)
        return emit_special(decoder, SPECIAL_LANE + position, 0);
    if (ptx_token_is(name, "%dynamic_smem_size"))
        return emit_special(decoder, SPECIAL_DYNAMIC_SHARED_BYTES, 0);
    return ptx_token_is(name, "WARP_SZ") ? ptx_constant(decoder, TYPE_U32, WARP_SIZE) : 0;
}

static ptx_operand read_special(ptx_decoder *decoder, ptx_token name, ptx_type type)
{
    if (position_in("%clock %clock64 %globaltimer %globaltimer_lo", name.start, name.length) >= 0) {
        ptx_operand time = ptx_emit_value(
            decoder, TYPE_U64, (ptx_instruction){.execute = ptx_execute_clock, .flow = FLOW_MAY_SLEEP});
        return ptx_is_wide(type) ? time : COMPUTE(decoder, "low half", TYPE_U64, time);
    }
    ptx_operand value = read_narrow_special(decoder, name);
    if (!value)
        ptx_refuse(&decoder->reader, "'%.*s' is not declared", name.length, name.start);
    return ptx_is_wide(type) ? COMPUTE(decoder, "to 64 bits", TYPE_U32, value) : value;
}

ptx_operand ptx_read_source(ptx_decoder *decoder, ptx_type type)
{
    ptx_reader *reader = &decoder->reader;
    ptx_accept(reader, ",");
    if (type == TYPE_PRED && ptx_accept(reader, "!"))
        return COMPUTE(decoder, "not", type, ptx_read_source(decoder, type));
    if (ptx_token_is_number(reader->next))
        return ptx_constant(decoder, type, ptx_read_literal(reader, type));

    ptx_token name = ptx_read(reader);
    ptx_symbol symbol;
    if (!ptx_find_symbol(decoder, name, &symbol))
        return read_special(decoder, name, type);
    if (symbol.kind == SYMBOL_VARIABLE)
        return ptx_address_of(decoder, &symbol, ptx_read_offset(reader), type);
    ptx_operand operand = checked_register(decoder, &symbol, type);
    if (!ptx_is_wide(type) && ptx_register_is_wide(decoder, operand))
        return COMPUTE(decoder, "low half", TYPE_U64, operand);
    return operand;
}

static ptx_instruction *last_instruction(ptx_decoder *decoder)
{
    GArray *code = decoder->kernel->program.code;
    return &g_array_index(code, ptx_instruction, code->len - 1);
}

ptx_instruction *ptx_emit(ptx_decoder *decoder, ptx_instruction instruction)
{
    instruction.statement = (uint32_t)(decoder->reader.statement - decoder->reader.text);
    instruction.only_moves =
        instruction.destination_count > 0 && (ptx_opcode_is(decoder, "mov") || ptx_opcode_is(decoder, "ld"));
    g_array_append_val(decoder->kernel->program.code, instruction);
    return last_instruction(decoder);
}

ptx_operand ptx_emit_value(ptx_decoder *decoder, ptx_type type, ptx_instruction instruction)
{
    instruction.operands[0] = ptx_new_register(decoder, ptx_is_wide(type));
    instruction.destination_count = 1;
    return ptx_emit(decoder, instruction)->operands[0];
}

const ptx_operation *ptx_require_operation(ptx_decoder *decoder, const char *name, ptx_type type)
{
    const ptx_operation *operation = ptx_find_operation(name, type);
    if (!operation)
        ptx_refuse_form(decoder);
    return operation;
}

ptx_operand ptx_apply(ptx_decoder *decoder, const char *name, ptx_type type, const ptx_operand sources[4])
{
    const ptx_operation *operation = ptx_require_operation(decoder, name, type);
    return ptx_emit_value(decoder, operation->result,
                          (ptx_instruction){.execute = operation->execute,
                                            .operands = {0, sources[0], sources[1], sources[2], sources[3]}});
}

void ptx_round_last(ptx_decoder *decoder, int mode)
{
    if (mode == -1 || mode == FE_TONEAREST)
        return;
    ptx_instruction *instruction = last_instruction(decoder);
    instruction->inner = instruction->execute;
    instruction->execute = ptx_execute_rounded;
    instruction->immediate = (uint64_t)mode;
}

void ptx_assign(ptx_decoder *decoder, ptx_operand destination, ptx_operand value, ptx_type type)
{
    if (!ptx_is_wide(type) && ptx_register_is_wide(decoder, destination)) {
        value = COMPUTE(decoder, "to 64 bits", ptx_is_integer(type) ? type : TYPE_U32, value);
        type = TYPE_U64;
    }
    /* If the last instruction produced the value in a temporary, it is retargeted and no copy is needed. */
    bool is_temporary = (value & BANK_REGISTERS) && value / 2 >= decoder->first_temporary;
    if (!is_temporary || last_instruction(decoder)->destination_count == 0 ||
        last_instruction(decoder)->operands[0] != value)
        COMPUTE(decoder, "a copy", ptx_is_wide(type) ? TYPE_U64 : TYPE_U32, value);
    last_instruction(decoder)->operands[0] = destination;
}
