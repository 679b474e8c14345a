#include "plan/tuning.h"

#include "base/parse.h"

#include <inttypes.h>
#include <string.h>

#define LARGEST_SIZE (1024 * MIB)

static bool parse_power(const char *text, uint64_t least, uint64_t most, uint64_t *bytes)
{
    return parse_size(text, bytes) && *bytes >= least && *bytes <= most && __builtin_popcountll(*bytes) == 1;
}

static bool parse_range(char *text, struct tuned_range *range)
{
    const char *size = strsep(&text, ":");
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
    *range = (struct tuned_range){most_bytes, algorithm, route, is_on_host, piece};
    return true;
}

bool tuning_parse(const char *text, struct tuning *tuning)
{
    struct phrase copy;
    if (strlen(text) >= sizeof copy.text)
        return false;
    char *rest = parse_is_word(text, "auto") ? NULL : memcpy(copy.text, text, strlen(text) + 1);
    struct tuning read = {0};
    uint64_t covered[2] = {0};
    while (rest) {
        struct tuned_range range;
        if (read.count == TUNING_RANGES || !parse_range(strsep(&rest, ","), &range) ||
            range.most_bytes <= covered[range.is_on_host])
            return false;
        covered[range.is_on_host] = range.most_bytes;
        read.ranges[read.count++] = range;
    }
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

struct phrase tuning_show(const struct tuning *tuning)
{
    struct phrase phrase;
    struct text text = text_over(phrase.text, sizeof phrase.text);
    text_add(&text, "%s", tuning->count ? "" : "auto");
    for (int index = 0; index < tuning->count; index++) {
        struct tuned_range range = tuning->ranges[index];
        text_add(&text, "%s", index ? "," : "");
        add_size(&text, range.most_bytes);
        text_add(&text, ":%s:%s%s", algorithm_names[range.algorithm],
                 range.is_on_host ? "host" : route_names[range.route], range.piece ? ":" : "");
        if (range.piece)
            add_size(&text, range.piece);
    }
    return phrase;
}
