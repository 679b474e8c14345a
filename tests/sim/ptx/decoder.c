/* Decodes a kernel: its header, declarations, labels and calls. Other statements go to decode_*.c. */
#include "decoder.h"

enum {
    MAX_INSTRUCTIONS = 1 << 21,
    MAX_REGISTERS = 1 << 24,
    MAX_ARGUMENTS = 64
};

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

static void decode_declaration(ptx_decoder *decoder, ptx_token space)
{
    ptx_reader *reader = &decoder->reader;
    ptx_declaration declaration = ptx_read_declaration(reader);
    for (;;) {
        if (ptx_token_is(space, ".reg"))
            ptx_declare(decoder->current_table, place_registers(decoder, &declaration));
        else if (ptx_token_is(space, ".shared"))
            ptx_declare(decoder->current_table, ptx_place_shared(decoder, declaration.name, declaration.bytes,
                                                                 declaration.alignment));
        else
            ptx_declare(decoder->current_table, ptx_place_local(decoder, &declaration));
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
    ptx_declare(decoder->current_table, label);
}

/* A call is inlined, so decoding it decodes further statements. */
static void decode_call(ptx_decoder *decoder);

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
        {"call", decode_call},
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
        guint around = guard ? ptx_emit_unresolved_branch(decoder, guard, !when) : 0;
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
    ptx_symbol_table *outer = decoder->current_table;
    uint32_t local_top = decoder->local_top;
    ptx_expect(reader, "{");
    ptx_open_symbol_table(decoder, outer);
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
    decoder->current_table = outer;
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

/* Binds a list of parameters to the arguments from index `bound` on, and returns the new number bound. */
static int bind_parameters(ptx_decoder *decoder, const ptx_symbol *arguments, int count, int bound)
{
    ptx_declaration parameter;
    if (!ptx_accept(&decoder->reader, "("))
        return bound;
    for (; read_parameter(&decoder->reader, &parameter); bound++)
        if (bound < count)
            ptx_declare(decoder->current_table, (ptx_symbol){parameter.name, SYMBOL_VARIABLE, SPACE_LOCAL,
                                                             arguments[bound].value, 0});
    return bound;
}

/* Decodes the function's body here, with its return values and then its parameters bound to `arguments`. */
static void inline_call(ptx_decoder *decoder, const ptx_kernel *function, const ptx_symbol *arguments,
                        int count)
{
    ptx_reader *reader = &decoder->reader;
    for (const ptx_inlined_call *active = decoder->inlined_call; active; active = active->caller)
        if (active->function == function)
            ptx_refuse(reader, "recursion is not supported");
    const char *resume = reader->next.start;
    ptx_symbol_table *caller_table = decoder->current_table;
    ptx_inlined_call inlined_call = {decoder->inlined_call, function};
    decoder->inlined_call = &inlined_call;

    ptx_open_symbol_table(decoder, decoder->module_table);
    ptx_seek(reader, function->header);
    int bound = bind_parameters(decoder, arguments, count, 0);
    ptx_read(reader);
    if (bind_parameters(decoder, arguments, count, bound) != count)
        ptx_refuse(reader, "the arguments do not match the function's parameters");
    ptx_accept(reader, ".noreturn");
    decode_braces(decoder);
    ptx_declare_return_label(decoder);

    decoder->inlined_call = inlined_call.caller;
    decoder->current_table = caller_table;
    ptx_seek(reader, resume);
}

/* Appends a list in parentheses, if one follows, and returns the new count. */
static int read_arguments(ptx_decoder *decoder, ptx_symbol *arguments, int count)
{
    ptx_reader *reader = &decoder->reader;
    if (!ptx_accept(reader, "("))
        return count;
    for (; !ptx_accept(reader, ")"); count++) {
        ptx_accept(reader, ",");
        if (count == MAX_ARGUMENTS || !ptx_find_symbol(decoder, ptx_read(reader), &arguments[count]) ||
            arguments[count].space != SPACE_LOCAL)
            ptx_refuse(reader, "a call takes up to %d .param variables", MAX_ARGUMENTS);
    }
    return count;
}

static void decode_call(ptx_decoder *decoder)
{
    ptx_reader *reader = &decoder->reader;
    ptx_take(decoder, "uni");
    if (strchr(decoder->opcode, '.'))
        ptx_refuse_form(decoder);
    ptx_symbol arguments[MAX_ARGUMENTS];
    int count = read_arguments(decoder, arguments, 0);
    ptx_accept(reader, ",");
    ptx_token name = ptx_read(reader);
    ptx_accept(reader, ",");
    count = read_arguments(decoder, arguments, count);

    const ptx_kernel *function = g_hash_table_lookup(decoder->kernel->module->functions, &name);
    if (function && !function->is_entry)
        inline_call(decoder, function, arguments, count);
    else if (!ptx_emit_builtin_call(decoder, name, arguments, count))
        ptx_refuse(reader, "the function '%.*s' is not known", name.length, name.start);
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
            ptx_reserve(decoder, &kernel->info.parameter_bytes, declaration.bytes, declaration.alignment);
        g_array_append_val(kernel->parameters, parameter);
        ptx_declare(decoder->current_table,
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
    ptx_open_symbol_table(decoder, NULL);
    decoder->module_table = decoder->current_table;
    ptx_open_symbol_table(decoder, decoder->module_table);
    ptx_constant(decoder, TYPE_U64, 0);
    decoder->carry = ptx_new_register(decoder, false);

    ptx_seek(&decoder->reader, decoder->kernel->header);
    read_entry_header(decoder);
    decode_braces(decoder);
    ptx_emit_return(decoder);
    ptx_resolve_branches(decoder);
    ptx_allocate_registers(&decoder->kernel->program, (const bool *)decoder->register_is_wide->data,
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
        .all_tables = g_ptr_array_new_with_free_func(ptx_free_symbol_table),
        .branches = ptx_new_branch_list(),
        .inlined_call = &(ptx_inlined_call){NULL, kernel},
        .register_is_wide = g_array_new(FALSE, FALSE, sizeof(bool)),
        .constants = {g_hash_table_new(NULL, NULL), g_hash_table_new(NULL, NULL)},
    };
    bool is_decoded = decode_entry(&decoder);
    g_hash_table_unref(decoder.constants[1]);
    g_hash_table_unref(decoder.constants[0]);
    g_array_unref(decoder.register_is_wide);
    g_array_unref(decoder.branches);
    g_ptr_array_unref(decoder.all_tables);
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
