/* How all subcommands print: results on stdout, diagnostics on stderr, and colour only on a terminal. */
#pragma once

#include "base/error.h"

#include <errno.h>
#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

enum style {
    STYLE_PLAIN, /* ends any other */
    STYLE_BOLD,
    STYLE_DIM,
    STYLE_GOOD,
    STYLE_WARNING,
    STYLE_BAD,
};

/* On a terminal that is not dumb, unless NO_COLOR is set. */
bool output_has_colour(FILE *stream);
/* The escape sequence that starts a style on stdout; "" where that has no colour. */
const char *output_style(enum style style);

/* Prints "shmccl: MESSAGE" on stderr, and returns EXIT_FAILURE. */
int output_error(const char *format, ...) PRINTF_LIKE(1);

#define EXIT_CANNOT_EXECUTE 126
#define EXIT_NOT_FOUND 127

/* The exit status that a shell gives when exec fails with this errno. */
static inline int output_status_of_exec(int cause)
{
    return cause == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
}

/* Replaces the line of progress on stderr, if that is a terminal. An empty one erases it. */
void output_progress(const char *format, ...) PRINTF_LIKE(1);

/* Prints text from the cursor, which is at column `indent`, and breaks it into lines that start there. */
void output_wrapped(int indent, const char *text);
/* One entry of a list: an indented label, and its text wrapped from `column` on. */
void output_entry(const char *label, int column, const char *text);

/*
 * Prints the document and releases it. Returns the exit status. NULL, from a failed json_pack, is an error.
 */
int output_json(json_t *document);
