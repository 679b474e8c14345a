#include "module.h"

typedef struct {
    uint64_t offset, bits;
    uint32_t bytes;
    bool is_address; /* `bits` is an offset in the image */
} initial_value;

static void read_initial_value(ptx_module *module, ptx_reader *reader, ptx_type type, uint64_t offset)
{
    initial_value value = {.offset = offset, .bytes = ptx_type_bytes(type)};
    if (ptx_token_is_number(reader->next)) {
        value.bits = ptx_read_literal(reader, type);
    } else {
        bool is_wrapped = ptx_accept(reader, "generic") && ptx_accept(reader, "(");
        ptx_token name = ptx_read(reader);
        if (is_wrapped)
            ptx_expect(reader, ")");
        /* Any other name is a function's. Its address stays null, since calls through one are refused. */
        const ptx_variable *variable = g_hash_table_lookup(module->variables, &name);
        if (!variable && is_wrapped)
            ptx_refuse(reader, "'%.*s' is not declared", name.length, name.start);
        value.is_address = variable != NULL;
        value.bits = (variable ? variable->offset : 0) + ptx_read_offset(reader);
    }
    g_array_append_val(module->initial_values, value);
}

/* Returns how many bytes the initialiser covers. */
static uint64_t read_initialiser(ptx_module *module, ptx_reader *reader, ptx_type type, uint64_t offset)
{
    bool is_list = ptx_accept(reader, "{");
    uint64_t bytes = 0;
    do {
        read_initial_value(module, reader, type, offset + bytes);
        bytes += ptx_type_bytes(type);
    } while (is_list && ptx_accept(reader, ","));
    if (is_list)
        ptx_expect(reader, "}");
    return bytes;
}

static void read_variable(ptx_module *module, ptx_reader *reader, ptx_space space)
{
    ptx_declaration declaration = ptx_read_declaration(reader);
    ptx_variable *variable = g_new(ptx_variable, 1);
    *variable = (ptx_variable){declaration.name, space, 0, declaration.bytes, declaration.alignment};
    g_hash_table_add(module->variables, variable);
    if (space == SPACE_GLOBAL) {
        variable->offset = ptx_align_up(module->image_size, declaration.alignment);
        if (ptx_accept(reader, "=")) {
            uint64_t bytes = read_initialiser(module, reader, declaration.type, variable->offset);
            if (variable->bytes != 0 && bytes > variable->bytes)
                ptx_refuse(reader, "the initialiser is longer than its variable");
            variable->bytes = MAX(variable->bytes, bytes);
        }
        module->image_size = variable->offset + variable->bytes;
    }
    ptx_expect(reader, ";");
}

static void index_function(ptx_module *module, ptx_reader *reader, bool is_entry)
{
    const char *header = reader->next.start;
    if (ptx_accept(reader, "("))
        ptx_skip_past(reader, ")");
    ptx_token name = ptx_read(reader);
    while (!ptx_token_is(reader->next, "{")) {
        ptx_token token = ptx_read(reader);
        if (ptx_token_is(token, ".pragma"))
            ptx_skip_past(reader, ";");
        else if (ptx_token_is(token, ";"))
            return;
    }
    ptx_skip_braces(reader);

    ptx_kernel *function = g_new(ptx_kernel, 1);
    *function = (ptx_kernel){.name = name, .module = module, .header = header, .is_entry = is_entry};
    function->terminated_name = g_strndup(name.start, name.length);
    g_hash_table_add(module->functions, function);
}

/* The digits of "9.0" or "sm_75" as one number. */
static uint32_t digits_of(ptx_token token)
{
    uint32_t number = 0;
    for (int i = 0; i < token.length; i++)
        if (g_ascii_isdigit(token.start[i]))
            number = number * 10 + (uint32_t)g_ascii_digit_value(token.start[i]);
    return number;
}

static void read_directive(ptx_module *module, ptx_reader *reader)
{
    reader->statement = reader->next.start;
    while (ptx_accept(reader, ".visible") || ptx_accept(reader, ".extern") || ptx_accept(reader, ".weak"))
        continue;
    if (ptx_accept(reader, ".entry")) {
        index_function(module, reader, true);
    } else if (ptx_accept(reader, ".func")) {
        index_function(module, reader, false);
    } else if (ptx_accept(reader, ".global") || ptx_accept(reader, ".const")) {
        read_variable(module, reader, SPACE_GLOBAL);
    } else if (ptx_accept(reader, ".shared")) {
        read_variable(module, reader, SPACE_SHARED);
    } else if (ptx_accept(reader, ".version")) {
        module->version = digits_of(ptx_read(reader));
    } else if (ptx_accept(reader, ".target")) {
        module->target = digits_of(ptx_read(reader));
        if (ptx_accept(reader, ","))
            ptx_expect(reader, "debug");
    } else if (ptx_accept(reader, ".address_size")) {
        ptx_expect(reader, "64");
    } else if (ptx_accept(reader, ".file")) {
        ptx_skip_line(reader);
    } else if (ptx_accept(reader, ".section")) {
        ptx_read(reader);
        ptx_skip_braces(reader);
    } else {
        ptx_refuse(reader, "'%.*s' is not a known directive", reader->next.length, reader->next.start);
    }
}

static bool index_module(ptx_module *module, ptx_reader *reader)
{
    if (setjmp(reader->escape))
        return false;
    ptx_seek(reader, module->text);
    while (reader->next.length > 0)
        read_directive(module, reader);
    return true;
}

static void free_function(gpointer entry)
{
    ptx_kernel *function = entry;
    ptx_discard_decoding(function);
    g_free(function->terminated_name);
    g_free(function);
}

ptx_module *ptx_module_load(const char *text, size_t length, ptx_fault *fault)
{
    ptx_module *module = g_new0(ptx_module, 1);
    module->text = g_strndup(text, length);
    module->functions = ptx_name_table_new(free_function);
    module->variables = ptx_name_table_new(g_free);
    module->initial_values = g_array_new(FALSE, FALSE, sizeof(initial_value));
    pthread_mutex_init(&module->decoding, NULL);

    ptx_reader reader = {.text = module->text, .fault = fault};
    if (index_module(module, &reader))
        return module;
    ptx_module_free(module);
    return NULL;
}

void ptx_module_free(ptx_module *module)
{
    if (!module)
        return;
    pthread_mutex_destroy(&module->decoding);
    g_array_unref(module->initial_values);
    g_hash_table_unref(module->variables);
    g_hash_table_unref(module->functions);
    g_free(module->text);
    g_free(module);
}

size_t ptx_module_image_size(const ptx_module *module)
{
    return module->image_size;
}

void ptx_module_image_fill(const ptx_module *module, void *backing, uint64_t device_address)
{
    if (module->image_size > 0)
        memset(backing, 0, module->image_size);
    for (guint i = 0; i < module->initial_values->len; i++) {
        const initial_value *value = &g_array_index(module->initial_values, initial_value, i);
        uint64_t bits = value->bits + (value->is_address ? device_address : 0);
        memcpy((char *)backing + value->offset, &bits, value->bytes);
    }
}

static void *look_up(GHashTable *table, const char *name)
{
    return g_hash_table_lookup(table, &(ptx_token){name, (int)strlen(name)});
}

bool ptx_module_find_variable(const ptx_module *module, const char *name, size_t *offset, size_t *size)
{
    const ptx_variable *variable = look_up(module->variables, name);
    if (!variable || variable->space != SPACE_GLOBAL)
        return false;
    *offset = variable->offset;
    *size = variable->bytes;
    return true;
}

ptx_kernel *ptx_module_find_kernel(ptx_module *module, const char *name)
{
    ptx_kernel *function = look_up(module->functions, name);
    return function && function->is_entry ? function : NULL;
}

const ptx_kernel_info *ptx_kernel_prepare(ptx_kernel *kernel, ptx_fault *fault)
{
    pthread_mutex_lock(&kernel->module->decoding);
    bool is_decoded = kernel->program.code || ptx_decode_kernel(kernel, fault);
    pthread_mutex_unlock(&kernel->module->decoding);
    return is_decoded ? &kernel->info : NULL;
}
