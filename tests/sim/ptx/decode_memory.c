/* Loads, stores, atomics, fences and addresses. Every address is made generic by adding the window of its
 * state space. An acquire becomes a strong access followed by an acquire fence, and a release a release fence
 * followed by a strong access. */
#include "decoder.h"

typedef struct {
    ptx_operand base;
    uint64_t offset;
} address;

static ptx_space take_space(ptx_decoder *decoder)
{
    static const ptx_space spaces[] = {SPACE_GENERIC,   SPACE_GLOBAL,    SPACE_GLOBAL,
                                       SPACE_SHARED,    SPACE_SHARED,    SPACE_LOCAL,
                                       SPACE_PARAMETER, SPACE_PARAMETER, SPACE_PARAMETER};
    return spaces[1 + ptx_take_one_of(
                          decoder, "global const shared shared::cta local param param::entry param::func")];
}

static ptx_scope scope_at(int position)
{
    return position == 0 ? SCOPE_BLOCK : position == 1 ? SCOPE_DEVICE : SCOPE_SYSTEM;
}

/* Takes the type, the vector size, the space, and hints that change nothing. */
static ptx_access take_shape(ptx_decoder *decoder, ptx_type *type)
{
    *type = ptx_take_type(decoder);
    if (*type == TYPE_PRED)
        ptx_refuse_form(decoder);
    ptx_take_one_of(decoder, "ca cg cs lu cv wb wt");
    ptx_take_one_of(decoder,
                    "L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last L1::no_allocate");
    ptx_take_one_of(decoder, "L2::64B L2::128B L2::256B");
    ptx_access access = {.bytes = ptx_type_bytes(*type), .is_signed = ptx_is_signed(*type)};
    access.count = 1 << (1 + ptx_take_one_of(decoder, "v2 v4"));
    access.space = take_space(decoder);
    if (access.bytes * access.count > 16)
        ptx_refuse_form(decoder);
    return access;
}

/* Takes the semantics of a load or store. Returns whether it has `ordering`, "acquire" or "release". */
static bool take_semantics(ptx_decoder *decoder, ptx_access *access, const char *ordering)
{
    bool is_ordered = ptx_take(decoder, ordering);
    if (is_ordered || ptx_take(decoder, "relaxed")) {
        access->strong = true;
        access->scope = scope_at(ptx_require_one_of(decoder, "cta gpu sys"));
    } else if (ptx_take_one_of(decoder, "weak volatile") == 1) {
        access->strong = true;
        access->scope = SCOPE_SYSTEM;
    }
    return is_ordered;
}

static address variable_address(ptx_decoder *decoder, ptx_access *access, const ptx_symbol *variable)
{
    bool is_argument = access->space == SPACE_PARAMETER && variable->space == SPACE_LOCAL;
    if (access->space != SPACE_GENERIC && access->space != variable->space && !is_argument)
        ptx_refuse(&decoder->reader, "'%.*s' lies in another state space", variable->name.length,
                   variable->name.start);
    access->space = variable->space;
    if (variable->space == SPACE_GLOBAL)
        return (address){ptx_address_of(decoder, variable, 0, TYPE_U64), 0};
    return (address){0, variable->value};
}

static address read_address(ptx_decoder *decoder, ptx_access *access)
{
    ptx_reader *reader = &decoder->reader;
    ptx_accept(reader, ",");
    ptx_expect(reader, "[");
    address result = {0};
    ptx_symbol symbol;
    if (ptx_token_is_number(reader->next)) {
        result.offset = ptx_read_literal(reader, TYPE_U64);
    } else if (ptx_find_symbol(decoder, reader->next, &symbol) && symbol.kind == SYMBOL_VARIABLE) {
        ptx_read(reader);
        result = variable_address(decoder, access, &symbol);
        result.offset += ptx_read_offset(reader);
    } else {
        result.base = ptx_read_destination(decoder, TYPE_U32); /* a register of any size */
        result.offset = ptx_read_offset(reader);
        if (!ptx_register_is_wide(decoder, result.base)) {
            ptx_operand offset = ptx_constant(decoder, TYPE_U32, result.offset);
            result = (address){COMPUTE(decoder, "short address", TYPE_U32, result.base, offset), 0};
        }
    }
    ptx_expect(reader, "]");
    result.offset += ptx_window(access->space);
    return result;
}

static void read_elements(ptx_decoder *decoder, ptx_operand (*read)(ptx_decoder *, ptx_type), ptx_type type,
                          ptx_operand *elements, int count)
{
    ptx_accept(&decoder->reader, ",");
    bool has_braces = ptx_accept(&decoder->reader, "{");
    for (int i = 0; i < count; i++)
        elements[i] = read(decoder, type);
    if (has_braces)
        ptx_expect(&decoder->reader, "}");
}

static void emit_fence(ptx_decoder *decoder, ptx_scope scope, bool acquires, bool releases)
{
    ptx_access access = {.scope = scope, .acquires = acquires, .releases = releases};
    bool is_statement = ptx_opcode_is(decoder, "membar") || ptx_opcode_is(decoder, "fence");
    if (scope != SCOPE_BLOCK && (acquires || releases))
        ptx_emit(decoder,
                 (ptx_instruction){.execute = ptx_execute_fence, .variant = is_statement, .access = access});
}

void ptx_decode_load(ptx_decoder *decoder)
{
    ptx_type type;
    ptx_access access = take_shape(decoder, &type);
    access.acquires = take_semantics(decoder, &access, "acquire");
    access.non_coherent = !access.strong && (ptx_take(decoder, "nc") || ptx_opcode_is(decoder, "ldu"));
    ptx_operand destinations[MAX_VECTOR] = {0};
    read_elements(decoder, ptx_read_destination, type, destinations, access.count);
    address from = read_address(decoder, &access);

    ptx_instruction load = {.execute = ptx_execute_load, .immediate = from.offset, .access = access};
    load.flow = access.strong ? FLOW_MAY_SLEEP : FLOW_NEXT;
    load.destination_count = access.count;
    load.operands[access.count] = from.base;
    for (int i = 0; i < access.count; i++) {
        bool fits = ptx_register_is_wide(decoder, destinations[i]) == ptx_is_wide(type);
        load.operands[i] = fits ? destinations[i] : ptx_new_register(decoder, false);
    }
    ptx_emit(decoder, load);
    for (int i = 0; i < access.count; i++)
        if (load.operands[i] != destinations[i])
            ptx_assign(decoder, destinations[i], load.operands[i], type);
    emit_fence(decoder, access.scope, access.acquires, false);
}

void ptx_decode_store(ptx_decoder *decoder)
{
    ptx_type type;
    ptx_access access = take_shape(decoder, &type);
    access.releases = take_semantics(decoder, &access, "release");
    address to = read_address(decoder, &access);
    ptx_instruction store = {
        .execute = ptx_execute_store, .immediate = to.offset, .operands = {to.base}, .access = access};
    store.flow = access.strong ? FLOW_MAY_SLEEP : FLOW_NEXT;
    read_elements(decoder, ptx_read_source, type, store.operands + 1, access.count);
    emit_fence(decoder, access.scope, false, access.releases);
    ptx_emit(decoder, store);
}

void ptx_decode_atomic(ptx_decoder *decoder)
{
    ptx_type type;
    ptx_access access = take_shape(decoder, &type);
    ptx_atomic operation = ptx_require_one_of(decoder, "add min max and or xor inc dec exch cas");
    int semantics = ptx_take_one_of(decoder, "relaxed acquire release acq_rel");
    int scope = ptx_take_one_of(decoder, "cta gpu sys");
    access.strong = true;
    access.scope = scope < 0 ? SCOPE_DEVICE : scope_at(scope);
    access.acquires = semantics == 1 || semantics == 3;
    access.releases = semantics >= 2;
    if (type == TYPE_F16 || type == TYPE_F16X2)
        ptx_require_one_of(decoder, "noftz");
    if (access.count != 1 || access.bytes == 1 || type == TYPE_BF16 ||
        (ptx_is_float(type) && operation != ATOMIC_ADD))
        ptx_refuse_form(decoder);

    ptx_operand destination = ptx_opcode_is(decoder, "atom") ? ptx_read_destination(decoder, type) : 0;
    address at = read_address(decoder, &access);
    ptx_instruction atomic = {.execute = ptx_execute_atomic,
                              .flow = FLOW_MAY_SLEEP,
                              .immediate = at.offset,
                              .operands = {0, at.base},
                              .variant = operation,
                              .type = type,
                              .access = access};
    atomic.operands[2] = ptx_read_source(decoder, type);
    atomic.operands[3] = operation == ATOMIC_COMPARE_AND_SWAP ? ptx_read_source(decoder, type) : 0;
    emit_fence(decoder, access.scope, false, access.releases);
    ptx_operand old = ptx_emit_value(decoder, type, atomic);
    if (destination)
        ptx_assign(decoder, destination, old, type);
    emit_fence(decoder, access.scope, access.acquires, false);
}

void ptx_decode_fence(ptx_decoder *decoder)
{
    bool is_membar = ptx_opcode_is(decoder, "membar");
    int semantics = is_membar ? -1 : ptx_take_one_of(decoder, "acquire release acq_rel sc");
    ptx_scope scope = scope_at(ptx_require_one_of(decoder, is_membar ? "cta gl sys" : "cta gpu sys"));
    emit_fence(decoder, scope, semantics != 1, semantics != 0);
}

void ptx_decode_cvta(ptx_decoder *decoder)
{
    bool leaves_generic = ptx_take(decoder, "to");
    ptx_space space = take_space(decoder);
    if (ptx_take_type(decoder) != TYPE_U64 || space == SPACE_GENERIC)
        ptx_refuse_form(decoder);
    ptx_operand destination = ptx_read_destination(decoder, TYPE_U64);
    ptx_operand value = ptx_read_source(decoder, TYPE_U64);
    ptx_operand window = ptx_constant(decoder, TYPE_U64, ptx_window(space));
    ptx_assign(decoder, destination,
               COMPUTE(decoder, leaves_generic ? "sub" : "add", TYPE_U64, value, window), TYPE_U64);
}

void ptx_decode_isspacep(ptx_decoder *decoder)
{
    static const ptx_space spaces[] = {SPACE_GLOBAL, SPACE_SHARED, SPACE_LOCAL, SPACE_PARAMETER};
    ptx_space space = spaces[ptx_require_one_of(decoder, "global shared local param")];
    ptx_operand destination = ptx_read_destination(decoder, TYPE_PRED);
    ptx_operand value = ptx_read_source(decoder, TYPE_U64);
    ptx_assign(decoder, destination,
               COMPUTE(decoder, "lies in", TYPE_U64, value, ptx_constant(decoder, TYPE_U32, space)),
               TYPE_PRED);
}
