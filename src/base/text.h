/* Builds messages in a fixed buffer. What does not fit is cut off; the text always ends in a NUL. */
#pragma once

#include "base/error.h"

#include <stdarg.h>
#include <stdint.h>

struct text {
    char *start;
    size_t capacity;
    size_t length;
};

struct text text_over(char *buffer, size_t capacity);
void text_add(struct text *text, const char *format, ...) PRINTF_LIKE(2);
void text_add_list(struct text *text, const char *format, va_list arguments);

/* Short phrases, returned by value so that they can stand in an argument list: phrase_bytes(n).text. */
struct phrase {
    char text[256];
};

struct phrase phrase_format(const char *format, ...) PRINTF_LIKE(1);
struct phrase phrase_bytes(uint64_t bytes); /* "512 B", "2.3 MiB" */
struct phrase phrase_ranks(uint64_t mask);  /* "rank 2", "ranks 1, 3 and 4" */
/* A printable copy of untrusted text, which need not end in a NUL. */
struct phrase phrase_printable(const char *text, size_t capacity);

/* Control characters become '?'. */
static inline char printable(char character)
{
    return (char)((unsigned char)character < ' ' || character == '\x7f' ? '?' : character);
}
