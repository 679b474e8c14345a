#include "reader.h"

#include <stdarg.h>
#include <stdlib.h>

bool ptx_token_is_number(ptx_token token)
{
    return g_ascii_isdigit(*token.start) || *token.start == '-';
}

static guint hash_name(gconstpointer entry)
{
    const ptx_token *name = entry;
    guint hash = 0;
    for (int i = 0; i < name->length; i++)
        hash = hash * 31 + (guchar)name->start[i];
    return hash;
}

static gboolean names_are_equal(gconstpointer left, gconstpointer right)
{
    const ptx_token *a = left;
    const ptx_token *b = right;
    return a->length == b->length && memcmp(a->start, b->start, a->length) == 0;
}

GHashTable *ptx_name_table_new(GDestroyNotify free_entry)
{
    return g_hash_table_new_full(hash_name, names_are_equal, free_entry, NULL);
}

static const char *skip_blanks_and_comments(const char *at)
{
    for (;;) {
        if (g_ascii_isspace(*at)) {
            at++;
        } else if (at[0] == '/' && at[1] == '/') {
            at = strchrnul(at, '\n');
        } else if (at[0] == '/' && at[1] == '*') {
            const char *end = strstr(at + 2, "*/");
            at = end ? end + 2 : at + strlen(at);
        } else {
            return at;
        }
    }
}

static bool is_word_character(char character)
{
    return g_ascii_isalnum(character) || character == '_' || character == '$' || character == '%';
}

/* An opcode keeps its modifiers, as in ld.shared::cta.u32, but .reg.b32 is two directives. */
static const char *token_end(const char *start)
{
    const char *at = start + 1;
    if (*start == '"') {
        at = strchrnul(at, '"');
        return *at ? at + 1 : at;
    }
    if (*start != '.' && !is_word_character(*start))
        return *start ? at : start;
    for (;;) {
        if (is_word_character(*at) || (*at == '.' && *start != '.'))
            at++;
        else if (at[0] == ':' && at[1] == ':')
            at += 2;
        else
            return at;
    }
}

void ptx_seek(ptx_reader *reader, const char *position)
{
    const char *start = skip_blanks_and_comments(position);
    reader->next = (ptx_token){start, (int)(token_end(start) - start)};
}

ptx_token ptx_read(ptx_reader *reader)
{
    ptx_token token = reader->next;
    if (token.length == 0)
        ptx_refuse(reader, "the text ends too early");
    ptx_seek(reader, token.start + token.length);
    return token;
}

void ptx_expect(ptx_reader *reader, const char *text)
{
    if (!ptx_accept(reader, text))
        ptx_refuse(reader, "expected '%s', found '%.*s'", text, reader->next.length, reader->next.start);
}

void ptx_skip_line(ptx_reader *reader)
{
    ptx_seek(reader, strchrnul(reader->next.start, '\n'));
}

void ptx_skip_past(ptx_reader *reader, const char *text)
{
    while (!ptx_accept(reader, text))
        ptx_read(reader);
}

void ptx_skip_braces(ptx_reader *reader)
{
    ptx_expect(reader, "{");
    for (int depth = 1; depth > 0;) {
        ptx_seek(reader, reader->next.start + strcspn(reader->next.start, "{}/\""));
        char found = *ptx_read(reader).start;
        depth += (found == '{') - (found == '}');
    }
}

static uint64_t parse_integer(ptx_reader *reader, ptx_token token, int prefix_length, int base)
{
    char *end = NULL;
    uint64_t value = strtoull(token.start + prefix_length, &end, base);
    if (!g_ascii_isdigit(*token.start) || end + (*end == 'U') != token.start + token.length)
        ptx_refuse(reader, "'%.*s' is not a number", token.length, token.start);
    return value;
}

uint64_t ptx_read_literal(ptx_reader *reader, ptx_type type)
{
    bool negative = ptx_accept(reader, "-");
    ptx_token token = ptx_read(reader);
    int prefix = token.start[0] == '0' ? g_ascii_tolower(token.start[1]) : 0;
    double value = 0;
    if (prefix == 'f' || prefix == 'd') {
        uint64_t bits = parse_integer(reader, token, 2, 16);
        if (!negative && (prefix == 'd') == ptx_is_wide(type))
            return bits;
        value = prefix == 'f' ? ptx_float((uint32_t)bits) : ptx_double(bits);
    } else if (type == TYPE_F32 || type == TYPE_F64) {
        char *end = NULL;
        value = g_ascii_strtod(token.start, &end);
        if (end != token.start + token.length)
            ptx_refuse(reader, "'%.*s' is not a number", token.length, token.start);
    } else {
        uint64_t bits = parse_integer(reader, token, 0, 0);
        return negative ? -bits : bits;
    }
    value = negative ? -value : value;
    return ptx_is_wide(type) ? ptx_double_bits(value) : ptx_float_bits((float)value);
}

uint64_t ptx_read_offset(ptx_reader *reader)
{
    bool follows = ptx_accept(reader, "+") || ptx_token_is(reader->next, "-");
    return follows ? ptx_read_literal(reader, TYPE_S64) : 0;
}

static uint32_t read_alignment(ptx_reader *reader)
{
    uint64_t alignment = ptx_read_literal(reader, TYPE_U32);
    if (alignment == 0 || alignment > 4096 || (alignment & (alignment - 1)))
        ptx_refuse(reader, "an alignment must be a power of two, up to 4096");
    return (uint32_t)alignment;
}

ptx_declaration ptx_read_declaration(ptx_reader *reader)
{
    ptx_declaration declaration = {0};
    while (*reader->next.start == '.') {
        ptx_token word = ptx_read(reader);
        if (ptx_token_is(word, ".align")) {
            declaration.alignment = read_alignment(reader);
        } else if (ptx_token_is(word, ".attribute")) {
            ptx_skip_past(reader, ")");
        } else if (ptx_token_is(word, ".ptr")) {
            ptx_accept(reader, ".global");
            if (ptx_accept(reader, ".align"))
                read_alignment(reader); /* of what it points to */
        } else {
            declaration.type = ptx_type_named(word.start + 1, word.length - 1);
            if (declaration.type == TYPE_NONE)
                ptx_refuse(reader, "'%.*s' in a declaration", word.length, word.start);
        }
    }
    if (declaration.type == TYPE_NONE)
        ptx_refuse(reader, "a declaration without a type");
    declaration.element_bytes = ptx_type_bytes(declaration.type);
    declaration.alignment = MAX(declaration.alignment, declaration.element_bytes);
    ptx_read_declarator(reader, &declaration);
    return declaration;
}

void ptx_read_declarator(ptx_reader *reader, ptx_declaration *declaration)
{
    declaration->name = ptx_read(reader);
    declaration->bytes = declaration->element_bytes;
    declaration->register_count = 0;
    if (ptx_accept(reader, "<")) {
        declaration->register_count = (uint32_t)ptx_read_literal(reader, TYPE_U32);
        ptx_expect(reader, ">");
    }
    while (ptx_accept(reader, "[")) {
        declaration->bytes *= ptx_token_is(reader->next, "]") ? 0 : ptx_read_literal(reader, TYPE_U64);
        ptx_expect(reader, "]");
    }
}

void ptx_refuse(ptx_reader *reader, const char *format, ...)
{
    char detail[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);

    char who[400] = "the module";
    if (reader->kernel)
        snprintf(who, sizeof who, "kernel %.380s", reader->kernel);
    ptx_describe_fault(reader->fault, PTX_FAULT_UNKNOWN_INSTRUCTION, detail, who, reader->text,
                       reader->statement);
    longjmp(reader->escape, 1);
}

void ptx_describe_fault(ptx_fault *fault, ptx_fault_kind kind, const char *detail, const char *who,
                        const char *text, const char *statement)
{
    static const char *const kinds[] = {
        [PTX_FAULT_UNKNOWN_INSTRUCTION] = "unknown instruction",
        [PTX_FAULT_ILLEGAL_ADDRESS] = "illegal address",
        [PTX_FAULT_MISALIGNED] = "misaligned address",
        [PTX_FAULT_TRAP] = "trap",
        [PTX_FAULT_ASSERT] = "assertion failed",
        [PTX_FAULT_FORBIDDEN_ATOMIC] = "forbidden read-modify-write",
        [PTX_FAULT_DEADLOCK] = "deadlock",
        [PTX_FAULT_RACE] = "race",
    };
    int line = 1;
    for (const char *at = text; at < statement; at++)
        line += *at == '\n';
    int shown = (int)strcspn(statement, ";\n");
    fault->kind = kind;
    snprintf(fault->message, sizeof fault->message, "%s: %s; %s, PTX line %d: %.*s", kinds[kind], detail, who,
             line, MIN(shown, 120), statement);
}
