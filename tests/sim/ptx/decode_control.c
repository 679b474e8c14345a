/* Built-in calls, switch tables, barriers and warp collectives. */
#include "decoder.h"

static void emit_trap(ptx_decoder *decoder)
{
    ptx_emit(decoder, (ptx_instruction){.execute = ptx_execute_trap, .flow = FLOW_END});
}

void ptx_decode_indexed_branch(ptx_decoder *decoder)
{
    ptx_reader *reader = &decoder->reader;
    ptx_require_one_of(decoder, "idx");
    ptx_take(decoder, "uni");
    ptx_operand index = ptx_read_source(decoder, TYPE_U32);
    ptx_expect(reader, ",");
    ptx_symbol table;
    if (!ptx_find_symbol(decoder, ptx_read(reader), &table) || table.kind != SYMBOL_BRANCH_TABLE)
        ptx_refuse(reader, "expected the label of a .branchtargets list");

    const char *resume = reader->next.start;
    ptx_seek(reader, reader->text + table.value);
    uint32_t position = 0;
    do {
        ptx_operand matches =
            COMPUTE(decoder, "setp.eq", TYPE_U32, index, ptx_constant(decoder, TYPE_U32, position++));
        ptx_emit_branch(decoder, ptx_read(reader), matches, true);
    } while (ptx_accept(reader, ","));
    emit_trap(decoder);
    ptx_seek(reader, resume);
}

static ptx_instruction argument_access(ptx_handler *execute, const ptx_symbol *argument, ptx_type type)
{
    return (ptx_instruction){.execute = execute,
                             .immediate = ptx_window(SPACE_LOCAL) + argument->value,
                             .access = {.space = SPACE_LOCAL, .bytes = ptx_type_bytes(type), .count = 1}};
}

static ptx_operand load_argument(ptx_decoder *decoder, const ptx_symbol *argument, ptx_type type)
{
    return ptx_emit_value(decoder, type, argument_access(ptx_execute_load, argument, type));
}

static void emit_printf(ptx_decoder *decoder, const ptx_symbol *arguments)
{
    ptx_instruction print = {.execute = ptx_execute_printf};
    print.operands[1] = load_argument(decoder, &arguments[1], TYPE_U64);
    print.operands[2] = load_argument(decoder, &arguments[2], TYPE_U64);
    ptx_instruction store = argument_access(ptx_execute_store, &arguments[0], TYPE_U32);
    store.operands[1] = ptx_emit_value(decoder, TYPE_U32, print);
    ptx_emit(decoder, store);
}

static void emit_assert(ptx_decoder *decoder, const ptx_symbol *arguments)
{
    ptx_instruction fail = {.execute = ptx_execute_assert, .flow = FLOW_END};
    for (int i = 0; i < 3; i++)
        fail.operands[i] = load_argument(decoder, &arguments[i], i < 2 ? TYPE_U64 : TYPE_U32);
    ptx_emit(decoder, fail);
}

bool ptx_emit_builtin_call(ptx_decoder *decoder, ptx_token name, const ptx_symbol *arguments, int count)
{
    if (ptx_token_is(name, "vprintf") && count == 3)
        emit_printf(decoder, arguments);
    else if (ptx_token_is(name, "__assertfail") && count == 5)
        emit_assert(decoder, arguments);
    else
        return false;
    return true;
}

void ptx_decode_end(ptx_decoder *decoder)
{
    if (ptx_opcode_is(decoder, "trap")) {
        emit_trap(decoder);
    } else if (ptx_opcode_is(decoder, "exit")) {
        ptx_emit(decoder, (ptx_instruction){.execute = ptx_execute_exit, .flow = FLOW_END});
    } else {
        ptx_take(decoder, "uni");
        ptx_emit_return(decoder);
    }
}

/* Reads "[d[|p],] sources..., membermask". */
static void decode_collective(ptx_decoder *decoder, ptx_collective kind, ptx_type result, ptx_type source,
                              int count)
{
    ptx_instruction collective = {
        .execute = ptx_execute_collective, .flow = FLOW_WAIT, .variant = kind, .destination_count = 2};
    ptx_operand destination = result != TYPE_NONE ? ptx_read_destination(decoder, result) : 0;
    ptx_operand predicate = ptx_accept(&decoder->reader, "|") ? ptx_read_destination(decoder, TYPE_PRED) : 0;
    for (int i = 0; i < count; i++)
        collective.operands[3 + i] = ptx_read_source(decoder, source);
    collective.operands[2] = ptx_read_source(decoder, TYPE_U32);
    collective.operands[0] = ptx_new_register(decoder, false);
    collective.operands[1] = ptx_new_register(decoder, false);
    ptx_emit(decoder, collective);
    if (destination)
        ptx_assign(decoder, destination, collective.operands[0], result);
    if (predicate)
        ptx_assign(decoder, predicate, collective.operands[1], TYPE_PRED);
}

void ptx_decode_shuffle(ptx_decoder *decoder)
{
    ptx_require_one_of(decoder, "sync");
    ptx_require_one_of(decoder, "b32");
    int mode = ptx_require_one_of(decoder, "up down bfly idx");
    decode_collective(decoder, COLLECTIVE_SHUFFLE_UP + mode, TYPE_U32, TYPE_U32, 3);
}

void ptx_decode_vote(ptx_decoder *decoder)
{
    ptx_require_one_of(decoder, "sync");
    ptx_collective kind = COLLECTIVE_VOTE_ALL + ptx_require_one_of(decoder, "all any uni ballot");
    ptx_require_one_of(decoder, kind == COLLECTIVE_BALLOT ? "b32" : "pred");
    decode_collective(decoder, kind, TYPE_U32, TYPE_PRED, 1);
}

void ptx_decode_match(ptx_decoder *decoder)
{
    ptx_require_one_of(decoder, "sync");
    ptx_require_one_of(decoder, "any");
    ptx_require_one_of(decoder, "b32");
    decode_collective(decoder, COLLECTIVE_MATCH_ANY, TYPE_U32, TYPE_U32, 1);
}

void ptx_decode_activemask(ptx_decoder *decoder)
{
    ptx_require_one_of(decoder, "b32");
    ptx_operand destination = ptx_read_destination(decoder, TYPE_U32);
    ptx_instruction read = {.execute = ptx_execute_special, .variant = SPECIAL_ACTIVE_LANES};
    ptx_assign(decoder, destination, ptx_emit_value(decoder, TYPE_U32, read), TYPE_U32);
}

/* Skips a comma, and returns whether the next operand is the statement's last. */
static bool one_operand_is_left(ptx_decoder *decoder)
{
    ptx_has_operand(decoder);
    const char *rest = decoder->reader.next.start;
    return rest[strcspn(rest, ",;")] != ',';
}

void ptx_decode_barrier(ptx_decoder *decoder)
{
    if (ptx_take(decoder, "warp")) {
        ptx_require_one_of(decoder, "sync");
        decode_collective(decoder, COLLECTIVE_SYNC, TYPE_NONE, TYPE_NONE, 0);
        return;
    }
    ptx_take(decoder, "cta");
    ptx_take(decoder, "aligned");
    ptx_barrier_kind kind = ptx_require_one_of(decoder, "sync arrive red");
    bool reduces = kind > BARRIER_ARRIVE;
    if (reduces) {
        kind += ptx_require_one_of(decoder, "popc and or");
        ptx_require_one_of(decoder, kind == BARRIER_COUNT_TRUE ? "u32" : "pred");
    }

    ptx_instruction barrier = {.execute = ptx_execute_barrier, .flow = FLOW_WAIT, .variant = kind};
    ptx_operand destination = reduces ? ptx_read_destination(decoder, TYPE_U32) : 0;
    barrier.operands[1] = ptx_read_source(decoder, TYPE_U32);
    if (reduces ? !one_operand_is_left(decoder) : ptx_has_operand(decoder))
        barrier.operands[2] = ptx_read_source(decoder, TYPE_U32);
    if (reduces)
        barrier.operands[3] = ptx_read_source(decoder, TYPE_PRED);
    ptx_operand result = ptx_emit_value(decoder, TYPE_U32, barrier);
    if (reduces)
        ptx_assign(decoder, destination, result, TYPE_U32);
}

void ptx_decode_nanosleep(ptx_decoder *decoder)
{
    ptx_require_one_of(decoder, "u32");
    ptx_read_source(decoder, TYPE_U32);
    ptx_emit(decoder, (ptx_instruction){.execute = ptx_execute_sleep, .flow = FLOW_MAY_SLEEP});
}
