#include "base/parse.h"

#include <string.h>
#include <strings.h>

static const char blanks[] = " \t\r\n";

struct unit {
    const char *spellings[7];
    double scale;
};

bool parse_is_blank(const char *text)
{
    return !text || text[strspn(text, blanks)] == '\0';
}

bool parse_is_word(const char *text, const char *word)
{
    text += strspn(text, blanks);
    return strncasecmp(text, word, strlen(word)) == 0 && parse_is_blank(text + strlen(word));
}

bool parse_choice(const char *text, const char *const *words, int *index)
{
    for (const char *const *word = words; *word; word++) {
        if (parse_is_word(text, *word)) {
            *index = (int)(word - words);
            return true;
        }
    }
    return false;
}

bool parse_switch(const char *text, bool *on)
{
    int index;
    if (!parse_choice(text, (const char *[]){"0", "1", "off", "on", "false", "true", "no", "yes", NULL},
                      &index))
        return false;
    *on = index % 2;
    return true;
}

/* Returns what follows the number, or NULL. strtod would not do: it follows the program's locale. */
static const char *parse_decimal(const char *text, double *number)
{
    double digits = 0;
    double divisor = 1;
    bool has_digit = false;
    bool has_point = false;
    for (text += strspn(text, blanks);; text++) {
        if (*text >= '0' && *text <= '9') {
            digits = digits * 10 + (*text - '0');
            divisor *= has_point ? 10 : 1;
            has_digit = true;
        } else if (*text == '.' && !has_point) {
            has_point = true;
        } else {
            break;
        }
    }
    *number = digits / divisor;
    return has_digit ? text : NULL;
}

static bool parse_quantity(const char *text, const struct unit *units, uint64_t *value)
{
    double number;
    const char *rest = parse_decimal(text, &number);
    for (const struct unit *unit = units; rest && unit->scale > 0; unit++) {
        double scaled = number * unit->scale + 0.5;
        if (parse_choice(rest, unit->spellings, &(int){0}) && scaled < 0x1p63) {
            *value = (uint64_t)scaled;
            return true;
        }
    }
    return false;
}

bool parse_size(const char *text, uint64_t *bytes)
{
    static const struct unit units[] = {
        {{"", "b", "byte", "bytes"}, 1},    {{"k", "kb", "ki", "kib"}, 0x1p10},
        {{"m", "mb", "mi", "mib"}, 0x1p20}, {{"g", "gb", "gi", "gib"}, 0x1p30},
        {{"t", "tb", "ti", "tib"}, 0x1p40}, {{NULL}, 0},
    };
    return parse_quantity(text, units, bytes);
}

bool parse_duration(const char *text, uint64_t *nanoseconds)
{
    static const struct unit units[] = {
        {{"ms"}, 1e6},
        {{"", "s", "sec", "secs", "second", "seconds"}, 1e9},
        {{"m", "min", "mins", "minute", "minutes"}, 60e9},
        {{"h", "hr", "hour", "hours"}, 3600e9},
        {{"d", "day", "days"}, 86400e9},
        {{NULL}, 0},
    };
    return parse_quantity(text, units, nanoseconds);
}
