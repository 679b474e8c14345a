/* Instructions that compute in registers: arithmetic, moves, comparisons and conversions. */
#include "decoder.h"

#include <fenv.h>

typedef struct {
    int rounding;
    bool flushes, saturates;
} float_modifiers;

static ptx_operand flush_if(ptx_decoder *decoder, bool flushes, ptx_type type, ptx_operand value)
{
    return flushes && ptx_is_float(type) ? COMPUTE(decoder, "flush subnormal", type, value) : value;
}

static ptx_operand finish_float(ptx_decoder *decoder, float_modifiers modifiers, ptx_type type,
                                ptx_operand value)
{
    value = flush_if(decoder, modifiers.flushes, type, value);
    return modifiers.saturates ? COMPUTE(decoder, "to unit range", type, value) : value;
}

/* Exact, since `to` is no narrower than `from`. */
static ptx_operand widen_float(ptx_decoder *decoder, ptx_operand value, ptx_type from, ptx_type to)
{
    if (from != to && from != TYPE_F32)
        value = COMPUTE(decoder, "to f32", from, value);
    return from != to && to == TYPE_F64 ? COMPUTE(decoder, "to f64", TYPE_F32, value) : value;
}

/* `from` is f32 or f64. */
static ptx_operand narrow_float(ptx_decoder *decoder, ptx_operand value, ptx_type from, ptx_type to,
                                int rounding)
{
    if (from == to)
        return value;
    if (from == TYPE_F32 && to == TYPE_F16 && rounding == FE_TONEAREST)
        return COMPUTE(decoder, "to nearest f16", from, value);
    const char *name = to == TYPE_F32 ? "to f32" : to == TYPE_F16 ? "to f16" : "to bf16";
    value = COMPUTE(decoder, name, TYPE_F64, widen_float(decoder, value, from, TYPE_F64));
    ptx_round_last(decoder, rounding);
    return value;
}

static ptx_operand half_of(ptx_decoder *decoder, ptx_operand pair, int half)
{
    return half == 0 ? pair : COMPUTE(decoder, "high half", TYPE_U32, pair);
}

/* Rounding twice is harmless here: f32 has more than twice the precision, and f64 suffices for fma. */
static ptx_type working_type(const ptx_decoder *decoder, ptx_type type)
{
    if (type != TYPE_F16 && type != TYPE_F16X2)
        return type;
    return ptx_opcode_is(decoder, "fma") ? TYPE_F64 : TYPE_F32;
}

/* Applies the operation `name` to one value of each source, by way of a wider type if they are halves. */
static ptx_operand compute_scalar(ptx_decoder *decoder, const char *name, ptx_type type,
                                  float_modifiers modifiers, const ptx_operand sources[4])
{
    ptx_type working = working_type(decoder, type);
    const ptx_operation *operation = ptx_require_operation(decoder, name, working);
    ptx_operand inputs[4] = {0};
    for (int i = 0; i < 4 && operation->sources[i] != TYPE_NONE; i++) {
        inputs[i] = sources[i];
        if (operation->sources[i] == working)
            inputs[i] =
                widen_float(decoder, flush_if(decoder, modifiers.flushes, type, sources[i]), type, working);
    }
    ptx_operand value = ptx_apply(decoder, name, working, inputs);
    ptx_round_last(decoder, modifiers.rounding);
    if (!ptx_is_float(operation->result))
        return value;
    return finish_float(decoder, modifiers, type, narrow_float(decoder, value, working, type, FE_TONEAREST));
}

static ptx_operand compute_half(ptx_decoder *decoder, const char *name, float_modifiers modifiers,
                                const ptx_operand pairs[4], int half)
{
    ptx_operand halves[4] = {0};
    for (int i = 0; i < 4 && pairs[i] != 0; i++)
        halves[i] = half_of(decoder, pairs[i], half);
    return compute_scalar(decoder, name, TYPE_F16, modifiers, halves);
}

/* add.cc, addc, sub.cc, subc, mad.cc and madc. */
static void decode_with_carry(ptx_decoder *decoder, ptx_type type, bool sets_carry)
{
    ptx_type bits = ptx_is_wide(type) ? TYPE_U64 : TYPE_U32;
    if (!ptx_is_integer(type) || ptx_type_bytes(type) < 4 ||
        !ptx_opcode_is(decoder, "add addc sub subc mad madc"))
        ptx_refuse_form(decoder);
    ptx_operand destination = ptx_read_destination(decoder, type);
    ptx_operand a = ptx_read_source(decoder, type);
    ptx_operand b = ptx_read_source(decoder, type);
    if (ptx_opcode_is(decoder, "mad madc")) {
        a = COMPUTE(decoder, ptx_require_one_of(decoder, "lo hi") ? "mul.hi" : "mul.lo", type, a, b);
        b = ptx_read_source(decoder, type);
    }
    bool subtracts = ptx_opcode_is(decoder, "sub subc");
    ptx_operand carry = ptx_opcode_is(decoder, "addc subc madc") ? decoder->carry : 0;
    ptx_operand value = COMPUTE(decoder, subtracts ? "sub with borrow" : "add with carry", bits, a, b, carry);
    if (sets_carry)
        ptx_assign(decoder, decoder->carry,
                   COMPUTE(decoder, subtracts ? "borrow out" : "carry out", bits, a, b, carry), TYPE_U32);
    ptx_assign(decoder, destination, value, type);
}

static float_modifiers take_float_modifiers(ptx_decoder *decoder, ptx_type type)
{
    float_modifiers modifiers = {.rounding = -1};
    if (!ptx_is_float(type))
        return modifiers;
    modifiers.flushes = ptx_take(decoder, "ftz");
    modifiers.saturates = ptx_opcode_is(decoder, "add sub mul fma mad") && ptx_take(decoder, "sat");
    if (working_type(decoder, type) != type)
        ptx_take(decoder, "rn");
    else if (ptx_opcode_is(decoder, "add sub mul fma mad div rcp sqrt"))
        modifiers.rounding = ptx_take_rounding(decoder);
    return modifiers;
}

void ptx_decode_operation(ptx_decoder *decoder)
{
    ptx_type type = ptx_take_type(decoder);
    bool sets_carry = ptx_take(decoder, "cc");
    if (sets_carry || ptx_opcode_is(decoder, "addc subc madc")) {
        decode_with_carry(decoder, type, sets_carry);
        return;
    }
    float_modifiers modifiers = take_float_modifiers(decoder, type);
    const char *name = decoder->opcode;
    ptx_type working = working_type(decoder, type);
    const ptx_operation *operation = ptx_require_operation(decoder, name, working);
    ptx_type result = working == type ? operation->result : type;
    ptx_operand destination = ptx_read_destination(decoder, result);
    ptx_operand sources[4] = {0};
    for (int i = 0; i < 4 && operation->sources[i] != TYPE_NONE; i++)
        sources[i] = ptx_read_source(decoder, working == type ? operation->sources[i] : type);

    if (type == TYPE_F16X2) {
        ptx_operand low = compute_half(decoder, name, modifiers, sources, 0);
        ptx_operand high = compute_half(decoder, name, modifiers, sources, 1);
        ptx_assign(decoder, destination, COMPUTE(decoder, "join halves", TYPE_U32, low, high), type);
    } else {
        ptx_assign(decoder, destination, compute_scalar(decoder, name, type, modifiers, sources), result);
    }
    decoder->opcode[0] = '\0'; /* the operation's name covered all remaining modifiers */
}

/* ---- Moves ---- */

static ptx_type half_type(ptx_decoder *decoder, ptx_type type)
{
    if (type != TYPE_U64 && type != TYPE_U32 && type != TYPE_U16)
        ptx_refuse_form(decoder);
    return type == TYPE_U64 ? TYPE_U32 : type == TYPE_U32 ? TYPE_U16 : TYPE_U8;
}

/* Counts the operands in the braces that were just opened, without moving the reader. */
static int count_elements(ptx_decoder *decoder)
{
    ptx_reader *reader = &decoder->reader;
    const char *start = reader->next.start;
    int count = 1;
    while (!ptx_accept(reader, "}"))
        count += ptx_token_is(ptx_read(reader), ",");
    ptx_seek(reader, start);
    if (count != 2 && count != 4)
        ptx_refuse(reader, "a vector of %d elements", count);
    return count;
}

static ptx_operand read_and_pack(ptx_decoder *decoder, ptx_type type, int count)
{
    if (count == 1)
        return ptx_read_source(decoder, type);
    ptx_operand low = read_and_pack(decoder, half_type(decoder, type), count / 2);
    ptx_operand high = read_and_pack(decoder, half_type(decoder, type), count / 2);
    return COMPUTE(decoder, "join halves", type, low, high);
}

static void unpack(ptx_decoder *decoder, ptx_operand value, ptx_type type, const ptx_operand *parts,
                   int count)
{
    if (count == 1) {
        ptx_assign(decoder, *parts, value, type);
        return;
    }
    ptx_type half = half_type(decoder, type);
    unpack(decoder, COMPUTE(decoder, "low half", type, value), half, parts, count / 2);
    unpack(decoder, COMPUTE(decoder, "high half", type, value), half, parts + count / 2, count / 2);
}

void ptx_decode_move(ptx_decoder *decoder)
{
    ptx_reader *reader = &decoder->reader;
    ptx_type type = ptx_take_type(decoder);
    ptx_operand parts[MAX_VECTOR] = {0};
    int part_count = ptx_accept(reader, "{") ? count_elements(decoder) : 1;
    for (int i = 0; i < part_count; i++)
        parts[i] = ptx_read_destination(decoder, part_count == 1 ? type : TYPE_U32);
    if (part_count > 1)
        ptx_expect(reader, "}");
    ptx_expect(reader, ",");

    int source_count = ptx_accept(reader, "{") ? count_elements(decoder) : 1;
    ptx_operand value = read_and_pack(decoder, type, source_count);
    if (source_count > 1)
        ptx_expect(reader, "}");
    unpack(decoder, value, type, parts, part_count);
}

/* ---- Comparisons ---- */

/* Reads "a, b[, c]" and sets outcomes[0]. If `count` is 2, outcomes[1] is the result for the high halves of
 * an f16x2, or for other types the negation. */
static void decode_comparison(ptx_decoder *decoder, ptx_type type, ptx_operand outcomes[2], int count)
{
    static const char *const combiners[] = {"and", "or", "xor"};
    float_modifiers modifiers = {.rounding = -1, .flushes = ptx_is_float(type) && ptx_take(decoder, "ftz")};
    int combiner = ptx_take_one_of(decoder, "and or xor");
    char *relation = strchrnul(decoder->opcode, '.');
    char name[sizeof decoder->opcode + 4];
    snprintf(name, sizeof name, "setp%s", relation);

    ptx_operand sources[4] = {0};
    sources[0] = ptx_read_source(decoder, type);
    sources[1] = ptx_read_source(decoder, type);
    ptx_operand other = combiner >= 0 ? ptx_read_source(decoder, TYPE_PRED) : 0;
    for (int i = 0; i < count; i++) {
        if (type == TYPE_F16X2)
            outcomes[i] = compute_half(decoder, name, modifiers, sources, i);
        else if (i == 0)
            outcomes[i] = compute_scalar(decoder, name, type, modifiers, sources);
        else
            outcomes[i] = COMPUTE(decoder, "not", TYPE_PRED, outcomes[0]);
    }
    for (int i = 0; i < count && combiner >= 0; i++)
        outcomes[i] = COMPUTE(decoder, combiners[combiner], TYPE_PRED, outcomes[i], other);
    *relation = '\0';
}

void ptx_decode_setp(ptx_decoder *decoder)
{
    ptx_type type = ptx_take_type(decoder);
    ptx_operand first = ptx_read_destination(decoder, TYPE_PRED);
    ptx_operand second = ptx_accept(&decoder->reader, "|") ? ptx_read_destination(decoder, TYPE_PRED) : 0;
    ptx_operand outcomes[2];
    decode_comparison(decoder, type, outcomes, second ? 2 : 1);
    ptx_assign(decoder, first, outcomes[0], TYPE_PRED);
    if (second)
        ptx_assign(decoder, second, outcomes[1], TYPE_PRED);
}

void ptx_decode_set(ptx_decoder *decoder)
{
    ptx_type type = ptx_take_type(decoder);
    ptx_type result = ptx_take_type(decoder);
    if (ptx_is_wide(result) || result == TYPE_BF16 || result == TYPE_PRED)
        ptx_refuse_form(decoder);
    ptx_operand destination = ptx_read_destination(decoder, result);
    ptx_operand outcomes[2];
    decode_comparison(decoder, type, outcomes, type == TYPE_F16X2 ? 2 : 1);
    ptx_operand mask = type == TYPE_F16X2
                           ? COMPUTE(decoder, "join halves", TYPE_U32, outcomes[0], outcomes[1])
                           : outcomes[0];
    uint32_t truth = ptx_is_integer(result) ? UINT32_MAX : result == TYPE_F32 ? 0x3f800000 : 0x3c003c00;
    ptx_assign(decoder, destination,
               COMPUTE(decoder, "and", TYPE_U32, mask, ptx_constant(decoder, TYPE_U32, truth)), result);
}

/* ---- Conversions ---- */

/* Clamps a 64-bit value to the range of `to`. */
static ptx_operand clamp_integer(ptx_decoder *decoder, ptx_operand value, bool is_signed, ptx_type to)
{
    uint64_t greatest = UINT64_MAX >> (64 - 8 * ptx_type_bytes(to) + ptx_is_signed(to));
    uint64_t least = ptx_is_signed(to) ? ~greatest : 0;
    if (!is_signed)
        return COMPUTE(decoder, "min", TYPE_U64, value, ptx_constant(decoder, TYPE_U64, greatest));
    value = COMPUTE(decoder, "max", TYPE_S64, value, ptx_constant(decoder, TYPE_S64, least));
    return COMPUTE(decoder, "min", TYPE_S64, value,
                   ptx_constant(decoder, TYPE_S64, MIN(greatest, INT64_MAX)));
}

static ptx_operand resize_integer(ptx_decoder *decoder, ptx_operand value, ptx_type from, ptx_type to)
{
    if (ptx_is_wide(to))
        return ptx_is_wide(from) ? value : COMPUTE(decoder, "to 64 bits", from, value);
    if (ptx_is_wide(from))
        value = COMPUTE(decoder, "low half", TYPE_U64, value);
    else if (ptx_type_bytes(from) < ptx_type_bytes(to))
        value = COMPUTE(decoder, "to 32 bits", from, value);
    /* The destination register may be larger than its type. */
    return ptx_type_bytes(to) < 4 ? COMPUTE(decoder, "to 32 bits", to, value) : value;
}

static ptx_operand integer_to_integer(ptx_decoder *decoder, ptx_operand value, ptx_type from, ptx_type to)
{
    if (!ptx_take(decoder, "sat"))
        return resize_integer(decoder, value, from, to);
    value = clamp_integer(decoder, resize_integer(decoder, value, from, TYPE_U64), ptx_is_signed(from), to);
    return resize_integer(decoder, value, TYPE_U64, to);
}

static int require_rounding(ptx_decoder *decoder)
{
    int rounding = ptx_take_rounding(decoder);
    if (rounding == -1)
        ptx_refuse(&decoder->reader, "this conversion needs a rounding modifier");
    return rounding;
}

static ptx_operand integer_to_float(ptx_decoder *decoder, ptx_operand value, ptx_type from, ptx_type to)
{
    int rounding = require_rounding(decoder);
    ptx_type first = to == TYPE_F32 ? TYPE_F32 : TYPE_F64;
    if (to == TYPE_BF16 && ptx_is_wide(from))
        ptx_refuse_form(decoder); /* it would round twice */
    value = COMPUTE(decoder, first == TYPE_F32 ? "to f32" : "to f64", from, value);
    ptx_round_last(decoder, rounding);
    return narrow_float(decoder, value, first, to, rounding);
}

/* Returns an f64. */
static ptx_operand round_to_whole(ptx_decoder *decoder, ptx_operand value, ptx_type from, int mode)
{
    static const char *const names[] = {"round to even", "round to zero", "round down", "round up"};
    return COMPUTE(decoder, names[mode], TYPE_F64, widen_float(decoder, value, from, TYPE_F64));
}

static ptx_operand float_to_integer(ptx_decoder *decoder, ptx_operand value, ptx_type from, ptx_type to)
{
    ptx_operand whole = round_to_whole(decoder, value, from, ptx_require_one_of(decoder, "rni rzi rmi rpi"));
    value = COMPUTE(decoder, ptx_is_signed(to) ? "to s64" : "to u64", TYPE_F64, whole);
    value = clamp_integer(decoder, value, ptx_is_signed(to), to);

    uint64_t for_nan = from == TYPE_F64 || ptx_is_wide(to) ? UINT64_C(1) << (8 * ptx_type_bytes(to) - 1) : 0;
    ptx_operand is_nan = COMPUTE(decoder, "testp.notanumber", TYPE_F64, whole);
    value = COMPUTE(decoder, "selp", TYPE_U64, ptx_constant(decoder, TYPE_U64, for_nan), value, is_nan);
    return resize_integer(decoder, value, TYPE_U64, to);
}

static ptx_operand float_to_float(ptx_decoder *decoder, ptx_operand value, ptx_type from, ptx_type to)
{
    if (ptx_type_bytes(to) > ptx_type_bytes(from))
        return widen_float(decoder, value, from, to);
    if (to != from)
        return narrow_float(decoder, value, from, to, require_rounding(decoder));
    int mode = ptx_take_one_of(decoder, "rni rzi rmi rpi");
    if (mode < 0)
        return value;
    return narrow_float(decoder, round_to_whole(decoder, value, from, mode), TYPE_F64, to, FE_TONEAREST);
}

void ptx_decode_convert(ptx_decoder *decoder)
{
    ptx_type from = ptx_take_type(decoder);
    ptx_type to = ptx_take_type(decoder);
    if (from == TYPE_PRED || to == TYPE_PRED || from == TYPE_F16X2 || to == TYPE_F16X2)
        ptx_refuse_form(decoder);
    ptx_operand destination = ptx_read_destination(decoder, to);
    ptx_operand value = ptx_read_source(decoder, from);
    if (ptx_is_integer(from) && ptx_is_integer(to)) {
        ptx_assign(decoder, destination, integer_to_integer(decoder, value, from, to), to);
        return;
    }

    bool flushes = ptx_take(decoder, "ftz"); /* concerns f32 alone */
    float_modifiers modifiers = {.flushes = flushes && to == TYPE_F32, .saturates = ptx_take(decoder, "sat")};
    value = flush_if(decoder, flushes && from == TYPE_F32, from, value);
    if (ptx_is_integer(to)) {
        value = float_to_integer(decoder, value, from, to);
    } else {
        value = (ptx_is_integer(from) ? integer_to_float : float_to_float)(decoder, value, from, to);
        value = finish_float(decoder, modifiers, to, value);
    }
    ptx_assign(decoder, destination, value, to);
}
