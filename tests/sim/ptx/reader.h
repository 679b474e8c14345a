/* The lexer. On a syntax error ptx_refuse fills in the reader's fault and longjmps to `escape`, so all that
 * the caller has allocated must be reachable from there. */
#pragma once

#include <glib.h>
#include <setjmp.h>

#include "ptx.h"
#include "types.h"

/* A span of the text. It is empty at the end of the text. */
typedef struct {
    const char *start;
    int length;
} ptx_token;

typedef struct {
    const char *text;   /* the whole module, ended by a NUL */
    const char *kernel; /* the one being decoded, or NULL */
    ptx_token next;
    const char *statement; /* where the statement being read began */
    ptx_fault *fault;
    jmp_buf escape;
} ptx_reader;

typedef struct {
    ptx_type type;
    uint32_t element_bytes, alignment;
    ptx_token name;
    uint64_t bytes;          /* 0 for name[] */
    uint32_t register_count; /* N for name<N>, or 0 */
} ptx_declaration;

static inline bool ptx_token_is(ptx_token token, const char *text)
{
    return (size_t)token.length == strlen(text) && memcmp(token.start, text, strlen(text)) == 0;
}

bool ptx_token_is_number(ptx_token token);

/* A hash set of structs whose first member is their name, a ptx_token. Lookups take a ptx_token. */
GHashTable *ptx_name_table_new(GDestroyNotify free_entry);

void ptx_seek(ptx_reader *reader, const char *position);
ptx_token ptx_read(ptx_reader *reader);

static inline bool ptx_accept(ptx_reader *reader, const char *text)
{
    if (!ptx_token_is(reader->next, text))
        return false;
    ptx_read(reader);
    return true;
}

void ptx_expect(ptx_reader *reader, const char *text);
void ptx_skip_line(ptx_reader *reader);
void ptx_skip_past(ptx_reader *reader, const char *text);
/* The next token is an opening brace: skips past the one that matches it. */
void ptx_skip_braces(ptx_reader *reader);

/* Reads a signed number, and returns its bits as a value of `type`. */
uint64_t ptx_read_literal(ptx_reader *reader, ptx_type type);
/* Reads "+N", "+-N" or "-N", if one follows. */
uint64_t ptx_read_offset(ptx_reader *reader);
/* Reads what follows a state space: attributes, a type, and the first name with its dimensions. */
ptx_declaration ptx_read_declaration(ptx_reader *reader);
/* Reads a further name of the same declaration. */
void ptx_read_declarator(ptx_reader *reader, ptx_declaration *declaration);

_Noreturn void ptx_refuse(ptx_reader *reader, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Writes "KIND: DETAIL; WHO, PTX line N: STATEMENT". */
void ptx_describe_fault(ptx_fault *fault, ptx_fault_kind kind, const char *detail, const char *who,
                        const char *text, const char *statement);
