#include "base/text.h"

#include "base/default_state.h"

#include <inttypes.h>

struct text text_over(char *buffer, size_t capacity)
{
    buffer[0] = '\0';
    return (struct text){.start = buffer, .capacity = capacity};
}

void text_add_list(struct text *text, const char *format, va_list arguments)
{
    size_t room = text->capacity - text->length;
    int wanted = default_state_format(text->start + text->length, room, format, arguments);
    if (wanted > 0)
        text->length += (size_t)wanted < room ? (size_t)wanted : room - 1;
}

void text_add(struct text *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    text_add_list(text, format, arguments);
    va_end(arguments);
}

struct phrase phrase_format(const char *format, ...)
{
    struct phrase phrase = {""};
    va_list arguments;
    va_start(arguments, format);
    default_state_format(phrase.text, sizeof phrase.text, format, arguments);
    va_end(arguments);
    return phrase;
}

struct phrase phrase_bytes(uint64_t bytes)
{
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    if (bytes < 1024)
        return phrase_format("%" PRIu64 " B", bytes);
    int unit = (63 - __builtin_clzll(bytes)) / 10;
    return phrase_format("%.1f %s", (double)bytes / (double)(UINT64_C(1) << 10 * unit), units[unit - 1]);
}

struct phrase phrase_ranks(uint64_t mask)
{
    struct phrase phrase;
    struct text text = text_over(phrase.text, sizeof phrase.text);
    int left = __builtin_popcountll(mask);
    text_add(&text, "%s", left == 0 ? "no rank" : left == 1 ? "rank " : "ranks ");
    for (; mask; mask &= mask - 1) {
        left--;
        text_add(&text, "%d%s", __builtin_ctzll(mask), left > 1 ? ", " : left == 1 ? " and " : "");
    }
    return phrase;
}

struct phrase phrase_printable(const char *text, size_t capacity)
{
    struct phrase phrase = {""};
    for (size_t index = 0; index < capacity && index + 1 < sizeof phrase.text && text[index]; index++)
        phrase.text[index] = printable(text[index]);
    return phrase;
}
