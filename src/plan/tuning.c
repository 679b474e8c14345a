#include "plan/tuning.h"

#include "base/numbers.h"
#include "base/parse.h"

#include <inttypes.h>
#include <string.h>

#define ANY_SIZE_POWER 31
#define LARGEST_SIZE (UINT64_C(1) << (ANY_SIZE_POWER - 1))
#define LARGEST_PIECE (64 * MIB)

union packed {
    uint64_t word;
    struct packed_range {
        uint16_t size_power : 5, piece_power : 5, algorithm : 3, route : 2, is_on_host : 1;
    } ranges[TUNING_RANGES];
};
_Static_assert(sizeof(union packed) == sizeof(uint64_t) && ALGORITHM_COUNT <= 8 && TUNED_ROUTE_COUNT <= 4,
               "the ranges fit a word");

static uint64_t power_of_two(int power)
{
    return power == 0 ? 0 : power == ANY_SIZE_POWER ? UINT64_MAX : UINT64_C(1) << power;
}

static int power_in(uint64_t bytes)
{
    return bytes == 0 ? 0 : bytes == UINT64_MAX ? ANY_SIZE_POWER : __builtin_ctzll(bytes);
}

struct tuned_range tuning_range(uint64_t tuning, int index)
{
    struct packed_range range = (union packed){tuning}.ranges[index];
    return (struct tuned_range){power_of_two(range.size_power), range.algorithm, range.route,
                                range.is_on_host, power_of_two(range.piece_power)};
}

uint64_t tuning_with(uint64_t tuning, int index, struct tuned_range range)
{
    union packed packed = {tuning};
    packed.ranges[index] = (struct packed_range){power_in(range.most_bytes), power_in(range.piece),
                                                 range.algorithm, range.route, range.is_on_host};
    return packed.word;
}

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

bool tuning_parse(const char *text, uint64_t *tuning)
{
    struct phrase copy;
    if (strlen(text) >= sizeof copy.text)
        return false;
    char *rest = parse_is_word(text, "auto") ? NULL : memcpy(copy.text, text, strlen(text) + 1);
    uint64_t read = 0;
    uint64_t covered[2] = {0};
    for (int index = 0; rest; index++) {
        struct tuned_range range;
        if (index == TUNING_RANGES || !parse_range(strsep(&rest, ","), &range) ||
            range.most_bytes <= covered[range.is_on_host])
            return false;
        covered[range.is_on_host] = range.most_bytes;
        read = tuning_with(read, index, range);
    }
    *tuning = read;
    return true;
}

static void add_size(struct text *text, uint64_t bytes)
{
    static const char *const units[] = {"", "K", "M", "G"};
    int unit = power_in(bytes) / 10;
    if (bytes == UINT64_MAX)
        text_add(text, "max");
    else
        text_add(text, "%" PRIu64 "%s", bytes >> 10 * unit, units[unit]);
}

struct phrase tuning_show(uint64_t tuning)
{
    struct phrase phrase;
    struct text text = text_over(phrase.text, sizeof phrase.text);
    text_add(&text, "%s", tuning ? "" : "auto");
    for (int index = 0; index < TUNING_RANGES && tuning_range(tuning, index).most_bytes; index++) {
        struct tuned_range range = tuning_range(tuning, index);
        text_add(&text, "%s", index ? "," : "");
        add_size(&text, range.most_bytes);
        text_add(&text, ":%s:%s%s", algorithm_names[range.algorithm],
                 range.is_on_host ? "host" : route_names[range.route], range.piece ? ":" : "");
        if (range.piece)
            add_size(&text, range.piece);
    }
    return phrase;
}

size_t tuning_largest_piece(uint64_t tuning, bool is_on_host)
{
    size_t largest = 0;
    for (int index = 0; index < TUNING_RANGES; index++)
        if (tuning_range(tuning, index).is_on_host == is_on_host)
            largest = larger(largest, tuning_range(tuning, index).piece);
    return largest;
}
