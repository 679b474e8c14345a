/* The decoder's symbol table: nested scopes of names, and the addresses that variables get. */
#include "decoder.h"

enum {
    MAX_SPACE_BYTES = 1 << 19
};

void ptx_open_symbol_table(ptx_decoder *decoder, ptx_symbol_table *outer)
{
    decoder->current_table = g_new0(ptx_symbol_table, 1);
    decoder->current_table->outer = outer;
    g_ptr_array_add(decoder->all_tables, decoder->current_table);
}

void ptx_free_symbol_table(gpointer entry)
{
    ptx_symbol_table *table = entry;
    if (table->symbols)
        g_hash_table_unref(table->symbols);
    g_free(table);
}

void ptx_declare(ptx_symbol_table *table, ptx_symbol symbol)
{
    if (!table->symbols)
        table->symbols = ptx_name_table_new(g_free);
    g_hash_table_add(table->symbols, g_memdup2(&symbol, sizeof symbol));
}

bool ptx_find_declared(const ptx_symbol_table *table, ptx_token name, ptx_symbol *symbol)
{
    ptx_token stem = name;
    uint64_t number = 0;
    for (uint64_t weight = 1; stem.length > 0 && g_ascii_isdigit(stem.start[stem.length - 1]); weight *= 10)
        number += weight * (uint64_t)(stem.start[--stem.length] - '0');

    for (; table; table = table->outer) {
        if (!table->symbols)
            continue;
        const ptx_symbol *range =
            stem.length < name.length ? g_hash_table_lookup(table->symbols, &stem) : NULL;
        if (range && number < range->register_count) {
            *symbol = (ptx_symbol){.name = name, .kind = SYMBOL_REGISTER, .value = range->value + number};
            return true;
        }
        const ptx_symbol *single = g_hash_table_lookup(table->symbols, &name);
        if (single && single->register_count == 0) {
            *symbol = *single;
            return true;
        }
    }
    return false;
}

uint32_t ptx_reserve(ptx_decoder *decoder, uint32_t *top, uint64_t bytes, uint32_t alignment)
{
    uint64_t offset = ptx_align_up(*top, alignment);
    if (bytes > MAX_SPACE_BYTES || offset + bytes > MAX_SPACE_BYTES)
        ptx_refuse(&decoder->reader, "the variables need more than %d bytes", MAX_SPACE_BYTES);
    *top = (uint32_t)(offset + bytes);
    return (uint32_t)offset;
}

ptx_symbol ptx_place_shared(ptx_decoder *decoder, ptx_token name, uint64_t bytes, uint32_t alignment)
{
    uint64_t segment = DYNAMIC_SHARED_SEGMENT;
    if (bytes > 0) {
        GArray *variables = decoder->kernel->program.shared_variables;
        uint32_t offset = ptx_reserve(decoder, &decoder->kernel->info.shared_bytes, bytes, alignment);
        ptx_shared_variable variable = {offset, (uint32_t)bytes};
        segment = FIRST_STATIC_SEGMENT + variables->len;
        g_array_append_val(variables, variable);
    }
    return (ptx_symbol){name, SYMBOL_VARIABLE, SPACE_SHARED, segment << SHARED_SEGMENT_BITS, 0};
}

bool ptx_find_symbol(ptx_decoder *decoder, ptx_token name, ptx_symbol *symbol)
{
    if (ptx_find_declared(decoder->current_table, name, symbol))
        return true;
    const ptx_variable *variable = g_hash_table_lookup(decoder->kernel->module->variables, &name);
    if (!variable)
        return false;
    /* A kernel has room only for those of the module's shared variables that it uses. */
    *symbol = variable->space == SPACE_SHARED
                  ? ptx_place_shared(decoder, name, variable->bytes, variable->alignment)
                  : (ptx_symbol){name, SYMBOL_VARIABLE, SPACE_GLOBAL, variable->offset, 0};
    ptx_declare(decoder->module_table, *symbol);
    return true;
}

/* The arguments of calls are local variables too. */
ptx_symbol ptx_place_local(ptx_decoder *decoder, const ptx_declaration *declaration)
{
    uint32_t offset = ptx_reserve(decoder, &decoder->local_top, declaration->bytes, declaration->alignment);
    decoder->kernel->info.local_bytes = MAX(decoder->kernel->info.local_bytes, decoder->local_top);
    return (ptx_symbol){declaration->name, SYMBOL_VARIABLE, SPACE_LOCAL, offset, 0};
}
