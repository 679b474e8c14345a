#include "base/parse.h"

#include "base/default_state.h"

#include <math.h>
#include <string.h>

static const char blanks[] = " \t\r\n";

struct unit {
    const char *spellings[7];
    double scale;
};

bool parse_is_blank(const char *text)
{
    return !text || text[strspn(text, blanks)] == '\0';
}

/* tolower would not do: in Turkish it does not turn "I" into "i". */
static int to_lower(char letter)
{
    return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

const char *parse_prefix(const char *text, const char *prefix)
{
    for (; *prefix; prefix++, text++)
        if (to_lower(*text) != to_lower(*prefix))
            return NULL;
    return text;
}

bool parse_is_word(const char *text, const char *word)
{
    const char *rest = parse_prefix(text + strspn(text, blanks), word);
    return rest && parse_is_blank(rest);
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

struct quantity {
    const char *text;
    const struct unit *units;
    bool is_valid;
    uint64_t value; /* INT64_MAX if it is any more */
};

static void read_quantity(void *argument)
{
    struct quantity *quantity = argument;
    double number;
    const char *rest = parse_decimal(quantity->text, &number);
    for (const struct unit *unit = quantity->units; rest && unit->scale > 0 && !quantity->is_valid; unit++) {
        double scaled = number * unit->scale + 0.5;
        quantity->is_valid = parse_choice(rest, unit->spellings, &(int){0}) && !isnan(scaled);
        quantity->value = scaled < 0x1p63 ? (uint64_t)scaled : INT64_MAX;
    }
}

static bool parse_quantity(const char *text, const struct unit *units, uint64_t most, uint64_t *value)
{
    struct quantity quantity = {.text = text, .units = units};
    default_state_run(read_quantity, &quantity);
    if (!quantity.is_valid || quantity.value > most)
        return false;
    *value = quantity.value;
    return true;
}

bool parse_size(const char *text, uint64_t *bytes)
{
    static const struct unit units[] = {
        {{"", "b", "byte", "bytes"}, 1},    {{"k", "kb", "ki", "kib"}, 0x1p10},
        {{"m", "mb", "mi", "mib"}, 0x1p20}, {{"g", "gb", "gi", "gib"}, 0x1p30},
        {{"t", "tb", "ti", "tib"}, 0x1p40}, {{NULL}, 0},
    };
    return parse_quantity(text, units, INT64_MAX - 1, bytes);
}

bool parse_thousandths(const char *text, uint64_t most, uint64_t *thousandths)
{
    static const struct unit units[] = {{{""}, 1e3}, {{NULL}, 0}};
    return parse_quantity(text, units, most, thousandths);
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
    return parse_quantity(text, units, INT64_MAX, nanoseconds);
}
