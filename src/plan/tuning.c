#include "plan/tuning.h"

#include "base/parse.h"

#include <inttypes.h>
#include <string.h>

#define LARGEST_SIZE (1024 * MIB)

static bool parse_power(const char *text, uint64_t least, uint64_t most, uint64_t *bytes)
{
    return parse_size(text, bytes) && *bytes >= least && *bytes <= most && __builtin_popcountll(*bytes) == 1;
}

static bool parse_collective(const char *word, enum collective *collective)
{
    for (int index = 0; index < TUNED_COLLECTIVE_COUNT; index++) {
        if (parse_is_word(word, collective_traits[tuned_collectives[index]].name)) {
            *collective = tuned_collectives[index];
            return true;
        }
    }
    return false;
}

/* A name at the start of the text replaces `collective`. */
static bool parse_range(char *text, enum collective *collective, struct tuned_range *range)
{
    const char *size = strsep(&text, ":");
    if (parse_collective(size, collective))
        size = strsep(&text, ":");
    const char *algorithm_word = strsep(&text, ":");
    const char *route_word = strsep(&text, ":");
    uint64_t most_bytes = UINT64_MAX;
    uint64_t piece = 0;
    int algorithm;
    int route = ROUTE_AUTO;
    if (!route_word)
        return false;
    bool is_on_host = parse_is_word(route_word, "host");
    if (!(parse_is_word(size, "max") || parse_power(size, 2, LARGEST_SIZE, &most_bytes)) ||
        !parse_choice(algorithm_word, algorithm_names, &algorithm) ||
        !(is_on_host || parse_choice(route_word, route_names, &route)) || route >= TUNED_ROUTE_COUNT ||
        (text && !parse_power(text, LINE_BYTES, LARGEST_PIECE, &piece)))
        return false;
    *range = (struct tuned_range){most_bytes, piece, *collective, algorithm, route, is_on_host};
    return true;
}

bool tuning_parse(const char *text, struct tuning *tuning)
{
    struct phrase copy;
    if (strlen(text) >= sizeof copy.text)
        return false;
    char *rest = parse_is_word(text, "auto") ? NULL : memcpy(copy.text, text, strlen(text) + 1);
    struct tuning read = {0};
    enum collective collective = COLLECTIVE_ALL_REDUCE;
    uint64_t covered[COLLECTIVE_COUNT][2] = {0};
    int counts[COLLECTIVE_COUNT] = {0};
    while (rest) {
        struct tuned_range range;
        if (!parse_range(strsep(&rest, ","), &collective, &range) || ++counts[collective] > TUNING_RANGES ||
            range.most_bytes <= covered[collective][range.is_on_host])
            return false;
        covered[collective][range.is_on_host] = range.most_bytes;
        read.ranges[read.count++] = range;
    }
    if (!tuning_fits(&read))
        return false;
    *tuning = read;
    return true;
}

static void add_size(struct text *text, uint64_t bytes)
{
    static const char *const units[] = {"", "K", "M", "G"};
    int unit = __builtin_ctzll(bytes) / 10;
    if (bytes == UINT64_MAX)
        text_add(text, "max");
    else
        text_add(text, "%" PRIu64 "%s", bytes >> 10 * unit, units[unit]);
}

static void add_ranges(struct text *text, const struct tuning *tuning)
{
    enum collective collective = COLLECTIVE_ALL_REDUCE;
    text_add(text, "%s", tuning->count ? "" : "auto");
    for (int index = 0; index < tuning->count; index++) {
        struct tuned_range range = tuning->ranges[index];
        text_add(text, "%s", index ? "," : "");
        if (range.collective != collective)
            text_add(text, "%s:", collective_traits[range.collective].name);
        collective = range.collective;
        add_size(text, range.most_bytes);
        text_add(text, ":%s:%s%s", algorithm_names[range.algorithm],
                 range.is_on_host ? "host" : route_names[range.route], range.piece ? ":" : "");
        if (range.piece)
            add_size(text, range.piece);
    }
}

struct phrase tuning_show(const struct tuning *tuning)
{
    struct phrase phrase;
    struct text text = text_over(phrase.text, sizeof phrase.text);
    add_ranges(&text, tuning);
    return phrase;
}

bool tuning_fits(const struct tuning *tuning)
{
    char longer[2 * sizeof(struct phrase)];
    struct text text = text_over(longer, sizeof longer);
    add_ranges(&text, tuning);
    return text.length < sizeof(struct phrase);
}
