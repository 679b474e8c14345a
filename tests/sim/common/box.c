#include "common/box.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    bool (*parse)(const char *text, void *field);
    const char *expected;
} value_type;

typedef struct {
    const char *key;
    size_t offset;
    const value_type *type;
    const char *initial, *help;
} option;

static bool take_number(const char **text, int base, uint64_t limit, uint64_t *number)
{
    if (!isxdigit((unsigned char)**text))
        return false;
    char *end;
    errno = 0;
    *number = strtoull(*text, &end, base);
    bool taken = end != *text && errno == 0 && *number <= limit;
    *text = end;
    return taken;
}

static bool take_character(const char **text, char character)
{
    if (**text != character)
        return false;
    ++*text;
    return true;
}

static bool parse_up_to(const char *text, uint64_t limit, uint64_t *number)
{
    return take_number(&text, 10, limit, number) && !*text;
}

static bool parse_number(const char *text, void *field)
{
    return parse_up_to(text, UINT32_MAX, field);
}

static bool parse_gpu_count(const char *text, void *field)
{
    return parse_up_to(text, BOX_MAX_GPUS, field);
}

static bool parse_size(const char *text, void *field)
{
    uint64_t *size = field;
    if (!take_number(&text, 10, UINT32_MAX, size))
        return false;
    if (take_character(&text, 'K'))
        *size <<= 10;
    else if (take_character(&text, 'M'))
        *size <<= 20;
    else if (take_character(&text, 'G'))
        *size <<= 30;
    return !*text;
}

static bool parse_switch(const char *text, void *field)
{
    *(bool *)field = strcmp(text, "on") == 0;
    return *(bool *)field || strcmp(text, "off") == 0;
}

static bool parse_text(const char *text, void *field)
{
    return snprintf(field, BOX_TEXT_SIZE, "%s", text) < BOX_TEXT_SIZE;
}

static bool parse_waits(const char *text, void *field)
{
    static const char *const names[] = {[WAITS_RIGHT] = "right",
                                        [WAITS_NEVER_BLOCK] = "never_block",
                                        [WAITS_UNSIGNED] = "unsigned",
                                        [WAITS_LOW_WORD] = "low_word",
                                        [WAITS_STUCK] = "stuck"};
    wait_behaviour *found = field;
    for (*found = 0; *found < sizeof names / sizeof *names; ++*found)
        if (strcmp(text, names[*found]) == 0)
            return true;
    return false;
}

/* Fills a set of `size` bytes if the text is "all", and else clears it. Returns whether the text is
 * "all" or "none". */
static bool parse_all_or_none(const char *text, void *field, size_t size)
{
    bool all = strcmp(text, "all") == 0;
    memset(field, all ? 0xff : 0, size);
    return all || strcmp(text, "none") == 0;
}

static bool parse_gpus(const char *text, void *field)
{
    if (parse_all_or_none(text, field, sizeof(gpu_set)))
        return true;
    do {
        uint64_t gpu;
        if (!take_number(&text, 10, BOX_MAX_GPUS - 1, &gpu))
            return false;
        *(gpu_set *)field |= 1U << gpu;
    } while (take_character(&text, ','));
    return !*text;
}

static bool parse_links(const char *text, void *field)
{
    link_set *links = field;
    if (parse_all_or_none(text, links, sizeof *links))
        return true;
    do {
        uint64_t from, to;
        if (!take_number(&text, 10, BOX_MAX_GPUS - 1, &from))
            return false;
        bool both_ways = take_character(&text, '-');
        if (!(both_ways || take_character(&text, ':')) || !take_number(&text, 10, BOX_MAX_GPUS - 1, &to))
            return false;
        links->from[from] |= 1U << to;
        if (both_ways)
            links->from[to] |= 1U << from;
    } while (take_character(&text, ','));
    return !*text;
}

static bool parse_bus_ids(const char *text, void *field)
{
    bus_id *ids = field;
    for (unsigned gpu = 0; gpu < BOX_MAX_GPUS; gpu++)
        ids[gpu] = (bus_id){.bus = gpu + 1};
    if (strcmp(text, "auto") == 0)
        return true;
    int count = 0;
    do {
        uint64_t domain, bus, device;
        if (count == BOX_MAX_GPUS || !take_number(&text, 16, 0xffff, &domain) ||
            !take_character(&text, ':') || !take_number(&text, 16, 0xff, &bus) ||
            !take_character(&text, ':') || !take_number(&text, 16, 0x1f, &device) ||
            !take_character(&text, '.') || !take_character(&text, '0'))
            return false;
        ids[count++] = (bus_id){domain, bus, device};
    } while (take_character(&text, ','));
    return !*text;
}

static const value_type number_type = {parse_number, "a whole number below 2^32"};
static const value_type gpu_count_type = {parse_gpu_count, "a number from 0 to 16"};
static const value_type size_type = {parse_size, "a size such as 4096, 64K, 8M or 24G"};
static const value_type switch_type = {parse_switch, "on or off"};
static const value_type text_type = {parse_text, "at most 127 characters"};
static const value_type waits_type = {parse_waits, "right, never_block, unsigned, low_word or stuck"};
static const value_type gpus_type = {parse_gpus, "all, none, or GPUs such as 0,2"};
static const value_type links_type = {parse_links, "all, none, or links such as 0-1,2:3"};
static const value_type bus_ids_type = {parse_bus_ids, "auto, or ids such as 0000:01:00.0,0000:41:00.0"};

#define FIELD(key) #key, offsetof(box, key)

static const option options[] = {
    {FIELD(name), &text_type, "GPU", "the cards' name; \"(simulated)\" is added"},
    {FIELD(gpus), &gpu_count_type, "1", "how many cards"},
    {FIELD(compute_capability), &number_type, "89", "89 for 8.9"},
    {FIELD(multiprocessors), &number_type, "128", "as reported"},
    {FIELD(memory), &size_type, "24G", "what one process can allocate on a card"},
    {FIELD(driver_version), &number_type, "0", "13000 for 13.0; 0 means the runtime's version"},
    {FIELD(bus_ids), &bus_ids_type, "auto", "the cards' PCI addresses; auto counts up from 0000:01:00.0"},
    {FIELD(topology), &text_type, "", "hwloc's XML of the machine: a path, or a file beside the boxes"},
    {FIELD(link), &text_type, "copy:22,duplex:14,read:18,write:20,trip:1.2,call:3,cpu:8",
     "stated figures, exported as SHMCCL_LINK unless that is set"},
    {FIELD(p2p), &links_type, "none", "links that claim peer access: 0-1 is both ways, 0:1 from 0 to 1"},
    {FIELD(drop_writes), &links_type, "none", "links that drop writes to every second 4 KiB page"},
    {FIELD(lose_writes), &links_type, "none", "links on which no write arrives"},
    {FIELD(corrupt_writes), &links_type, "none", "links that flip bits of what is written"},
    {FIELD(read_ones), &links_type, "none", "links on which every read gives all ones"},
    {FIELD(hang), &links_type, "none", "links on which a kernel or copy never ends"},
    {FIELD(ipc_export), &switch_type, "on", "off: cudaIpcGetMemHandle fails with error 801"},
    {FIELD(ipc_open), &switch_type, "on", "off: cudaIpcOpenMemHandle fails with error 400"},
    {FIELD(stream_operations), &switch_type, "on", "off: the driver has no stream waits and writes"},
    {FIELD(stream_waits), &waits_type, "right", "or never_block, unsigned, low_word, stuck"},
    {FIELD(stream_write_limit), &number_type, "0", "a process's later stream writes are lost; 0 means none"},
    {FIELD(kernel_images), &switch_type, "on", "off: loading or launching a kernel fails with error 209"},
    {FIELD(host_register), &switch_type, "on", "off: cudaHostRegister fails with error 801"},
    {FIELD(register_collisions), &switch_type, "on", "registering pages while another does gives error 1"},
    {FIELD(register_unfaulted), &switch_type, "on", "off: so does registering untouched shared pages"},
    {FIELD(corrupt_mapped), &gpus_type, "none", "cards whose plain stores to registered memory go wrong"},
    {FIELD(incoherent_mapped), &gpus_type, "none", "cards that address a private copy of registered memory"},
    {FIELD(corrupt_copies), &gpus_type, "none", "cards whose copies to or from registered memory go wrong"},
    {FIELD(pinned_limit), &size_type, "0", "what one process can pin; 0 means no limit"},
    {FIELD(display), &gpus_type, "none", "cards that drive a display, and so have a watchdog"},
    {FIELD(watchdog_ms), &number_type, "2000", "how long a kernel on such a card may poll"},
    {FIELD(seed), &number_type, "1", "decides the order of threads, delays and ordinals"},
    {FIELD(weak_memory), &switch_type, "on", "kernels see stale data unless they release and acquire"},
    {FIELD(late_peer_writes), &switch_type, "on", "stores to the host overtake those to another card"},
    {FIELD(resident_blocks), &number_type, "16", "how many blocks of a kernel run at once"},
    {FIELD(queues), &number_type, "0", "hardware queues that a card's streams share; 0 means one each"},
    {FIELD(queue_depth), &number_type, "1024", "a call blocks while its stream holds this much work"},
    {FIELD(start_delay_ms), &number_type, "0", "work starts up to this late, or at the next wait or query"},
    {FIELD(slow_stream), &number_type, "0", "a card's Nth oldest stream runs only when nothing else can"},
    {FIELD(slow_gpus), &gpus_type, "all", "the cards that have such a stream"},
    {FIELD(time_slice_ms), &number_type, "0", "processes on one card take turns this long; 0 means none"},
    {FIELD(blocking_launches), &switch_type, "off", "a launch returns when its kernel has ended"},
    {FIELD(blocking_first_launch), &switch_type, "off", "loading a kernel waits for the card to go idle"},
    {FIELD(blocking_memory_calls), &switch_type, "off", "so do calls that allocate, free, pin or map"},
    {FIELD(permute_ordinals), &switch_type, "off", "each process numbers the cards differently"},
    {FIELD(count_trips), &switch_type, "off", "counts link_trips, which slows kernels; --stats implies it"},
    {FIELD(fail_call), &number_type, "0", "the runtime call of each process that fails, counted from 1"},
    {FIELD(fail_call_name), &text_type, "", "count only calls of this function"},
    {FIELD(fail_call_error), &number_type, "2", "what that call returns; 700 to 719 are sticky"},
};
static const size_t option_count = sizeof options / sizeof *options;

__attribute__((format(printf, 2, 3))) static bool refuse(box_error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->text, sizeof error->text, format, arguments);
    va_end(arguments);
    return false;
}

static char *trim(char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    for (size_t end = strlen(text); end > 0 && isspace((unsigned char)text[end - 1]); end--)
        text[end - 1] = 0;
    return text;
}

void box_set_defaults(box *self)
{
    memset(self, 0, sizeof *self);
    for (size_t i = 0; i < option_count; i++)
        options[i].type->parse(options[i].initial, (char *)self + options[i].offset);
}

static bool assign_part(box *self, const char *assignment, size_t length, box_error *error)
{
    char copy[400];
    if (snprintf(copy, sizeof copy, "%.*s", (int)length, assignment) >= (int)sizeof copy)
        return refuse(error, "'%.20s...' is too long", assignment);
    char *value = copy;
    const char *key = trim(strsep(&value, "="));
    if (!value)
        return refuse(error, "'%s' is not of the form KEY=VALUE", key);
    value = trim(value);
    for (size_t i = 0; i < option_count; i++) {
        if (strcmp(key, options[i].key) != 0)
            continue;
        box changed = *self;
        if (!options[i].type->parse(value, (char *)&changed + options[i].offset))
            return refuse(error, "%s must be %s, not '%s'", key, options[i].type->expected, value);
        *self = changed;
        return true;
    }
    return refuse(error, "there is no option '%s'; gpusim --help lists them", key);
}

bool box_assign(box *self, const char *assignment, box_error *error)
{
    return assign_part(self, assignment, strlen(assignment), error);
}

bool box_assign_all(box *self, const char *assignments, box_error *error)
{
    for (const char *next = assignments; *(next += strspn(next, " "));) {
        size_t length = strcspn(next, " ");
        if (!assign_part(self, next, length, error))
            return false;
        next += length;
    }
    return true;
}

bool box_read_file(box *self, const char *path, box_error *error)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return refuse(error, "cannot open %s: %s", path, strerror(errno));
    char *line = NULL;
    size_t capacity = 0;
    bool good = true;
    for (int number = 1; good && getline(&line, &capacity, file) >= 0; number++) {
        line[strcspn(line, "#")] = 0;
        const char *assignment = trim(line);
        box_error cause;
        if (*assignment && !box_assign(self, assignment, &cause))
            good = refuse(error, "%s:%d: %s", path, number, cause.text);
    }
    if (good && ferror(file))
        good = refuse(error, "cannot read %s: %s", path, strerror(errno));
    free(line);
    fclose(file);
    return good;
}

void box_print_options(FILE *output)
{
    for (size_t i = 0; i < option_count; i++) {
        int width = fprintf(output, "  %s=%s", options[i].key, options[i].initial);
        fprintf(output, "%*s%s\n", width < 30 ? 30 - width : 2, "", options[i].help);
    }
}
