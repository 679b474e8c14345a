#include "decoder.h"

enum {
    MAX_INSTRUCTIONS = 1 << 21,
    MAX_REGISTERS = 1 << 24,
    MAX_SPACE_BYTES = 1 << 19
};

typedef struct {
    guint instruction;
    ptx_token label;
    const ptx_names *names;
} pending_branch;

/* A label that no text can name, at the end of each expanded function. */
static const ptx_token return_label = {"the return", 10};

static void open_names(ptx_decoder *decoder, ptx_names *outer)
{
    decoder->names = g_new0(ptx_names, 1);
    decoder->names->outer = outer;
    g_ptr_array_add(decoder->all_names, decoder->names);
}

static void free_names(gpointer entry)
{
    ptx_names *names = entry;
    if (names->symbols)
        g_hash_table_unref(names->symbols);
    g_free(names);
}

static void declare(ptx_names *names, ptx_symbol symbol)
{
    if (!names->symbols)
        names->symbols = ptx_name_table_new(g_free);
    g_hash_table_add(names->symbols, g_memdup2(&symbol, sizeof symbol));
}

static bool find_declared(const ptx_names *names, ptx_token name, ptx_symbol *symbol)
{
    ptx_token stem = name;
    uint64_t number = 0;
    for (uint64_t weight = 1; stem.length > 0 && g_ascii_isdigit(stem.start[stem.length - 1]); weight *= 10)
        number += weight * (uint64_t)(stem.start[--stem.length] - '0');

    for (; names; names = names->outer) {
        if (!names->symbols)
            continue;
        const ptx_symbol *range =
            stem.length < name.length ? g_hash_table_lookup(names->symbols, &stem) : NULL;
        if (range && number < range->register_count) {
            *symbol = (ptx_symbol){.name = name, .kind = SYMBOL_REGISTER, .value = range->value + number};
            return true;
        }
        const ptx_symbol *single = g_hash_table_lookup(names->symbols, &name);
        if (single && single->register_count == 0) {
            *symbol = *single;
            return true;
        }
    }
    return false;
}

/* Takes room at the end of a space that `*top` bytes of are in use. */
static uint32_t reserve(ptx_decoder *decoder, uint32_t *top, uint64_t bytes, uint32_t alignment)
{
    uint64_t offset = ptx_align_up(*top, alignment);
    if (bytes > MAX_SPACE_BYTES || offset + bytes > MAX_SPACE_BYTES)
        ptx_refuse(&decoder->reader, "the variables need more than %d bytes", MAX_SPACE_BYTES);
    *top = (uint32_t)(offset + bytes);
    return (uint32_t)offset;
}

static ptx_symbol place_shared(ptx_decoder *decoder, ptx_token name, uint64_t bytes, uint32_t alignment)
{
    uint64_t stretch = DYNAMIC_SHARED_STRETCH;
    if (bytes > 0) {
        GArray *variables = decoder->kernel->program.shared_variables;
        uint32_t offset = reserve(decoder, &decoder->kernel->info.shared_bytes, bytes, alignment);
        ptx_shared_variable variable = {offset, (uint32_t)bytes};
        stretch = FIRST_STATIC_STRETCH + variables->len;
        g_array_append_val(variables, variable);
    }
    return (ptx_symbol){name, SYMBOL_VARIABLE, SPACE_SHARED, stretch << SHARED_STRETCH_BITS, 0};
}

bool ptx_find_symbol(ptx_decoder *decoder, ptx_token name, ptx_symbol *symbol)
{
    if (find_declared(decoder->names, name, symbol))
        return true;
    const ptx_variable *variable = g_hash_table_lookup(decoder->kernel->module->variables, &name);
    if (!variable)
        return false;
    /* A kernel has room only for those of the module's shared variables that it uses. */
    *symbol = variable->space == SPACE_SHARED
                  ? place_shared(decoder, name, variable->bytes, variable->alignment)
                  : (ptx_symbol){name, SYMBOL_VARIABLE, SPACE_GLOBAL, variable->offset, 0};
    declare(decoder->module_names, *symbol);
    return true;
}

static ptx_symbol place_registers(ptx_decoder *decoder, const ptx_declaration *declaration)
{
    uint64_t first = decoder->register_is_wide->len;
    if (declaration->bytes != declaration->element_bytes ||
        first + declaration->register_count > MAX_REGISTERS)
        ptx_refuse(&decoder->reader, "an array of registers, or too many of them");
    for (uint32_t i = 0; i < MAX(declaration->register_count, 1); i++)
        ptx_new_register(decoder, ptx_is_wide(declaration->type));
    return (ptx_symbol){declaration->name, SYMBOL_REGISTER, SPACE_GENERIC, first,
                        declaration->register_count};
}

/* The arguments of calls are local variables too. */
static ptx_symbol place_local(ptx_decoder *decoder, const ptx_declaration *declaration)
{
    uint32_t offset = reserve(decoder, &decoder->local_top, declaration->bytes, declaration->alignment);
    decoder->kernel->info.local_bytes = MAX(decoder->kernel->info.local_bytes, decoder->local_top);
    return (ptx_symbol){declaration->name, SYMBOL_VARIABLE, SPACE_LOCAL, offset, 0};
}

static void decode_declaration(ptx_decoder *decoder, ptx_token space)
{
    ptx_reader *reader = &decoder->reader;
    ptx_declaration declaration = ptx_read_declaration(reader);
    for (;;) {
        if (ptx_token_is(space, ".reg"))
            declare(decoder->names, place_registers(decoder, &declaration));
        else if (ptx_token_is(space, ".shared"))
            declare(decoder->names,
                    place_shared(decoder, declaration.name, declaration.bytes, declaration.alignment));
        else
            declare(decoder->names, place_local(decoder, &declaration));
        if (!ptx_accept(reader, ","))
            break;
        ptx_read_declarator(reader, &declaration);
    }
    ptx_expect(reader, ";");
}

static void decode_directive(ptx_decoder *decoder, ptx_token directive)
{
    if (ptx_token_is(directive, ".loc"))
        ptx_skip_line(&decoder->reader);
    else if (ptx_token_is(directive, ".pragma"))
        ptx_skip_past(&decoder->reader, ";");
    else if (ptx_token_is(directive, ".reg") || ptx_token_is(directive, ".shared") ||
             ptx_token_is(directive, ".local") || ptx_token_is(directive, ".param"))
        decode_declaration(decoder, directive);
    else if (ptx_token_is(directive, ".callprototype"))
        ptx_refuse(&decoder->reader, "calls through function pointers are not supported");
    else
        ptx_refuse(&decoder->reader, "'%.*s' is not a known directive", directive.length, directive.start);
}

static void decode_label(ptx_decoder *decoder, ptx_token name)
{
    ptx_reader *reader = &decoder->reader;
    ptx_symbol label = {.name = name, .kind = SYMBOL_LABEL, .value = decoder->kernel->program.code->len};
    if (ptx_accept(reader, ".branchtargets")) {
        label.kind = SYMBOL_BRANCH_TABLE;
        label.value = (uint64_t)(reader->next.start - reader->text);
        ptx_skip_past(reader, ";");
    }
    declare(decoder->names, label);
}

static guint emit_open_branch(ptx_decoder *decoder, ptx_operand predicate, bool when)
{
    ptx_emit(decoder, (ptx_instruction){.flow = FLOW_BRANCH, .operands = {predicate}, .variant = !when});
    return decoder->kernel->program.code->len - 1;
}

void ptx_emit_branch(ptx_decoder *decoder, ptx_token label, ptx_operand predicate, bool when)
{
    pending_branch branch = {emit_open_branch(decoder, predicate, when), label, decoder->names};
    g_array_append_val(decoder->branches, branch);
}

void ptx_emit_return(ptx_decoder *decoder)
{
    if (decoder->expansion->caller)
        ptx_emit_branch(decoder, return_label, 0, false);
    else
        ptx_emit(decoder, (ptx_instruction){.execute = ptx_execute_exit, .flow = FLOW_END});
}

static void resolve_branches(ptx_decoder *decoder)
{
    for (guint i = 0; i < decoder->branches->len; i++) {
        const pending_branch *branch = &g_array_index(decoder->branches, pending_branch, i);
        ptx_instruction *instruction =
            &g_array_index(decoder->kernel->program.code, ptx_instruction, branch->instruction);
        ptx_symbol label;
        decoder->reader.statement = decoder->reader.text + instruction->statement;
        if (!find_declared(branch->names, branch->label, &label) || label.kind != SYMBOL_LABEL)
            ptx_refuse(&decoder->reader, "'%.*s' is not a label", branch->label.length, branch->label.start);
        instruction->immediate = label.value;
    }
}

static ptx_statement_decoder *find_statement_decoder(const ptx_decoder *decoder)
{
    static const struct {
        const char *name;
        ptx_statement_decoder *decode;
    } decoders[] = {
        {"mov", ptx_decode_move},
        {"ld", ptx_decode_load},
        {"ldu", ptx_decode_load},
        {"st", ptx_decode_store},
        {"setp", ptx_decode_setp},
        {"set", ptx_decode_set},
        {"cvt", ptx_decode_convert},
        {"cvta", ptx_decode_cvta},
        {"isspacep", ptx_decode_isspacep},
        {"atom", ptx_decode_atomic},
        {"red", ptx_decode_atomic},
        {"fence", ptx_decode_fence},
        {"membar", ptx_decode_fence},
        {"brx", ptx_decode_indexed_branch},
        {"call", ptx_decode_call},
        {"ret", ptx_decode_end},
        {"exit", ptx_decode_end},
        {"trap", ptx_decode_end},
        {"bar", ptx_decode_barrier},
        {"barrier", ptx_decode_barrier},
        {"shfl", ptx_decode_shuffle},
        {"vote", ptx_decode_vote},
        {"match", ptx_decode_match},
        {"activemask", ptx_decode_activemask},
        {"nanosleep", ptx_decode_nanosleep},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(decoders); i++)
        if (*decoders[i].name == *decoder->opcode && ptx_opcode_is(decoder, decoders[i].name))
            return decoders[i].decode;
    return ptx_decode_operation;
}

/* Only branches have guards in the program: any other guarded statement is branched around. */
static void decode_instruction(ptx_decoder *decoder, ptx_token opcode)
{
    ptx_reader *reader = &decoder->reader;
    GArray *code = decoder->kernel->program.code;
    ptx_operand guard = 0;
    bool when = false;
    decoder->first_temporary = decoder->register_is_wide->len;
    if (ptx_token_is(opcode, "@")) {
        when = !ptx_accept(reader, "!");
        guard = ptx_read_source(decoder, TYPE_PRED);
        opcode = ptx_read(reader);
    }
    if (opcode.length >= (int)sizeof decoder->opcode || code->len > MAX_INSTRUCTIONS)
        ptx_refuse(reader, "the opcode or the kernel is too long");
    memcpy(decoder->opcode, opcode.start, opcode.length);
    decoder->opcode[opcode.length] = '\0';

    if (ptx_opcode_is(decoder, "bra")) {
        ptx_take(decoder, "uni");
        ptx_emit_branch(decoder, ptx_read(reader), guard, when);
    } else {
        guint around = guard ? emit_open_branch(decoder, guard, !when) : 0;
        find_statement_decoder(decoder)(decoder);
        if (guard)
            g_array_index(code, ptx_instruction, around).immediate = code->len;
    }
    if (strchr(decoder->opcode, '.'))
        ptx_refuse(reader, "the modifier %s", strchr(decoder->opcode, '.'));
    ptx_expect(reader, ";");
}

static void decode_braces(ptx_decoder *decoder)
{
    ptx_reader *reader = &decoder->reader;
    ptx_names *outer = decoder->names;
    uint32_t local_top = decoder->local_top;
    ptx_expect(reader, "{");
    open_names(decoder, outer);
    while (!ptx_accept(reader, "}")) {
        reader->statement = reader->next.start;
        if (ptx_token_is(reader->next, "{")) {
            decode_braces(decoder);
            continue;
        }
        ptx_token first = ptx_read(reader);
        if (*first.start == '.')
            decode_directive(decoder, first);
        else if (ptx_accept(reader, ":"))
            decode_label(decoder, first);
        else if (!ptx_token_is(first, ";"))
            decode_instruction(decoder, first);
    }
    decoder->names = outer;
    decoder->local_top = local_top;
}

/* Reads the next of a list of parameters in parentheses, if there is one. */
static bool read_parameter(ptx_reader *reader, ptx_declaration *parameter)
{
    if (ptx_accept(reader, ")"))
        return false;
    ptx_accept(reader, ",");
    ptx_expect(reader, ".param");
    *parameter = ptx_read_declaration(reader);
    return true;
}

/* Binds a list of parameters to the arguments from `bound` on, and returns how many are bound then. */
static int bind_parameters(ptx_decoder *decoder, const ptx_symbol *arguments, int count, int bound)
{
    ptx_declaration parameter;
    if (!ptx_accept(&decoder->reader, "("))
        return bound;
    for (; read_parameter(&decoder->reader, &parameter); bound++)
        if (bound < count)
            declare(decoder->names,
                    (ptx_symbol){parameter.name, SYMBOL_VARIABLE, SPACE_LOCAL, arguments[bound].value, 0});
    return bound;
}

void ptx_expand_call(ptx_decoder *decoder, const ptx_kernel *function, const ptx_symbol *arguments, int count)
{
    ptx_reader *reader = &decoder->reader;
    for (const ptx_expansion *active = decoder->expansion; active; active = active->caller)
        if (active->function == function)
            ptx_refuse(reader, "recursion is not supported");
    const char *resume = reader->next.start;
    ptx_names *caller_names = decoder->names;
    ptx_expansion expansion = {decoder->expansion, function};
    decoder->expansion = &expansion;

    open_names(decoder, decoder->module_names);
    ptx_seek(reader, function->header);
    int bound = bind_parameters(decoder, arguments, count, 0);
    ptx_read(reader);
    if (bind_parameters(decoder, arguments, count, bound) != count)
        ptx_refuse(reader, "the arguments do not match the function's parameters");
    ptx_accept(reader, ".noreturn");
    decode_braces(decoder);
    declare(decoder->names, (ptx_symbol){.name = return_label,
                                         .kind = SYMBOL_LABEL,
                                         .value = decoder->kernel->program.code->len});

    decoder->expansion = expansion.caller;
    decoder->names = caller_names;
    ptx_seek(reader, resume);
}

static void read_entry_header(ptx_decoder *decoder)
{
    ptx_reader *reader = &decoder->reader;
    ptx_kernel *kernel = decoder->kernel;
    ptx_declaration declaration;
    ptx_read(reader);
    bool has_parameters = ptx_accept(reader, "(");
    while (has_parameters && read_parameter(reader, &declaration)) {
        ptx_parameter parameter = {.size = (uint32_t)declaration.bytes};
        parameter.offset =
            reserve(decoder, &kernel->info.parameter_bytes, declaration.bytes, declaration.alignment);
        g_array_append_val(kernel->parameters, parameter);
        declare(decoder->names,
                (ptx_symbol){declaration.name, SYMBOL_VARIABLE, SPACE_PARAMETER, parameter.offset, 0});
    }
    kernel->info.parameter_count = kernel->parameters->len;
    kernel->info.parameters = (const ptx_parameter *)(void *)kernel->parameters->data;

    while (!ptx_token_is(reader->next, "{")) {
        reader->statement = reader->next.start;
        if (ptx_accept(reader, ".maxntid") || ptx_accept(reader, ".reqntid")) {
            kernel->info.max_threads = 1;
            do
                kernel->info.max_threads *= (uint32_t)ptx_read_literal(reader, TYPE_U32);
            while (ptx_accept(reader, ","));
        } else if (ptx_accept(reader, ".minnctapersm") || ptx_accept(reader, ".maxnreg")) {
            ptx_read_literal(reader, TYPE_U32);
        } else {
            decode_directive(decoder, ptx_read(reader));
        }
    }
}

static bool decode_entry(ptx_decoder *decoder)
{
    if (setjmp(decoder->reader.escape))
        return false;
    open_names(decoder, NULL);
    decoder->module_names = decoder->names;
    open_names(decoder, decoder->module_names);
    ptx_constant(decoder, TYPE_U64, 0);
    decoder->carry = ptx_new_register(decoder, false);

    ptx_seek(&decoder->reader, decoder->kernel->header);
    read_entry_header(decoder);
    decode_braces(decoder);
    ptx_emit_return(decoder);
    resolve_branches(decoder);
    ptx_assign_rows(&decoder->kernel->program, (const bool *)decoder->register_is_wide->data,
                    decoder->register_is_wide->len);
    return true;
}

bool ptx_decode_kernel(ptx_kernel *kernel, ptx_fault *fault)
{
    const ptx_module *module = kernel->module;
    kernel->parameters = g_array_new(FALSE, FALSE, sizeof(ptx_parameter));
    kernel->program = (ptx_program){
        .code = g_array_new(FALSE, FALSE, sizeof(ptx_instruction)),
        .constants = g_byte_array_new(),
        .shared_variables = g_array_new(FALSE, FALSE, sizeof(ptx_shared_variable)),
    };
    kernel->info = (ptx_kernel_info){
        .name = kernel->terminated_name,
        .max_threads = MAX_WARPS * WARP_SIZE,
        .ptx_version = module->version,
        .target = module->target,
    };
    ptx_decoder decoder = {
        .reader = {.text = module->text,
                   .kernel = kernel->info.name,
                   .statement = kernel->header,
                   .fault = fault},
        .kernel = kernel,
        .all_names = g_ptr_array_new_with_free_func(free_names),
        .branches = g_array_new(FALSE, FALSE, sizeof(pending_branch)),
        .expansion = &(ptx_expansion){NULL, kernel},
        .register_is_wide = g_array_new(FALSE, FALSE, sizeof(bool)),
        .constants = {g_hash_table_new(NULL, NULL), g_hash_table_new(NULL, NULL)},
    };
    bool is_decoded = decode_entry(&decoder);
    g_hash_table_unref(decoder.constants[1]);
    g_hash_table_unref(decoder.constants[0]);
    g_array_unref(decoder.register_is_wide);
    g_array_unref(decoder.branches);
    g_ptr_array_unref(decoder.all_names);
    if (!is_decoded)
        ptx_discard_decoding(kernel);
    return is_decoded;
}

void ptx_discard_decoding(ptx_kernel *kernel)
{
    if (!kernel->program.code)
        return;
    g_array_unref(kernel->parameters);
    g_array_unref(kernel->program.shared_variables);
    g_byte_array_unref(kernel->program.constants);
    g_array_unref(kernel->program.code);
    kernel->program = (ptx_program){0};
}
