#include "plan/settings.h"

#include "base/coding.h"
#include "base/log.h"
#include "base/numbers.h"
#include "base/parse.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define PREFIX "SHMCCL_"
#define FIELD(name) .offset = offsetof(struct settings, name)

const char *const simd_names[] = {"auto", "portable", "avx2", "avx512", NULL};
static const char *const on_failure_names[] = {"drain", "stop", NULL};
static const char *const log_names[] = {"off", "warn", "info", "debug", NULL};
static const char *const report_names[] = {"off", "on", "json", NULL};
static const char *const wire_names[] = {WIRE_NAMES, NULL};
static const char *const sharing_names[] = {"gated", "spin", NULL};

const struct setting setting_table[] = {
    {"TIMEOUT", SETTING_DURATION, "600", "How long a wait may see no progress before it fails.",
     FIELD(timeout)},
    {"LOG", SETTING_CHOICE, "warn",
     "What goes to stderr: info adds each new plan and its reason, debug every call.", FIELD(log),
     .choices = log_names},
    {"REPORT", SETTING_CHOICE, "off",
     "Prints what communication has cost to stderr when the job ends, as a table or as JSON. shmccl status "
     "shows it meanwhile.",
     FIELD(report), .choices = report_names, .shared = true},
    {"ALGO", SETTING_CHOICE, "auto", "Forces an algorithm on the calls that it can serve.", FIELD(algorithm),
     .choices = algorithm_names, .shared = true},
    {"ROUTE", SETTING_CHOICE, "auto", "Forces a route on the stream calls that it can serve.", FIELD(route),
     .choices = route_names, .shared = true},
    {"P2P", SETTING_SWITCH, "on", "Off never tries peer-to-peer access or CUDA IPC.", FIELD(p2p),
     .shared = true},
    {"SHARED_GPU", SETTING_CHOICE, "gated",
     "Whether ranks that share a GPU wait on the host, or spin in their kernels as on separate GPUs.",
     FIELD(sharing), .choices = sharing_names, .shared = true},
    {"MEMORY", SETTING_SIZE, "256M",
     "The most shared memory that a communicator stages through, for host buffers and again for GPUs. "
     "Rank 0's value counts.",
     FIELD(memory), .least = 64 * KIB},
    {"PIECE", SETTING_SIZE, "auto", "The most bytes that one step of a collective moves.", FIELD(piece),
     .least = LINE_BYTES, .shared = true},
    {"TUNE", SETTING_TUNING, "auto",
     "The plans of all-reduce, all-gather and reduce-scatter by size, as shmccl tune prints them. ALGO, "
     "ROUTE and PIECE win over it.",
     FIELD(tuning), .shared = true},
    {"LINK", SETTING_LINK, "auto",
     "The figures by which stream calls are planned without P2P: auto times the link at attach, and off "
     "takes typical ones.",
     FIELD(link), .shared = true},
    {"WIRE", SETTING_CHOICE, "exact",
     "How calls above 256 KiB are coded in host memory. lossless keeps every bit; int8 and int4 round the "
     "sums of floats.",
     FIELD(wire), .choices = wire_names, .shared = true},
    {"SIMD", SETTING_CHOICE, "auto",
     "The instructions that reduce host buffers. auto times AVX-512 against AVX2 where a CPU has both.",
     FIELD(simd), .choices = simd_names},
    {"ON_FAILURE", SETTING_CHOICE, "drain",
     "What follows a failed stream call: drain runs the work behind it, and stop holds that work and ends "
     "the process unless the program handles the error.",
     FIELD(on_failure), .choices = on_failure_names},
};
const size_t setting_count = LENGTH_OF(setting_table);

struct shmccl_config {
    struct given_value {
        bool is_given;
        union value {
            uint64_t word;
            struct tuning tuning;
            struct link_setting link;
        } value;
    } values[LENGTH_OF(setting_table)], defaults[LENGTH_OF(setting_table)];
};

static bool takes_auto(const struct setting *setting)
{
    return strcmp(setting->fallback, "auto") == 0;
}

struct phrase setting_takes(const struct setting *setting)
{
    if (setting->kind == SETTING_DURATION)
        return phrase_format("seconds above 0, or a time such as 500ms, 10min or 2h");
    if (setting->kind == SETTING_SIZE)
        return phrase_format("%sa size of %s or more, such as 4M or 4 MiB",
                             takes_auto(setting) ? "auto, or " : "", phrase_bytes(setting->least).text);
    if (setting->kind == SETTING_TUNING)
        return phrase_format("auto, or up to %d ranges SIZE:ALGO:ROUTE[:PIECE] in rising order and powers of "
                             "two, such as 64K:oneshot:mapped,max:direct:memcpy:1M, and as many after "
                             "all_gather: and after reduce_scatter:, in 255 characters",
                             TUNING_RANGES);
    if (setting->kind == SETTING_LINK)
        return phrase_format(
            "auto, off, or figures such as copy:12,read:2: copy, duplex, read, write and cpu in "
            "GB/s, and trip and call in microseconds");
    if (setting->kind == SETTING_SWITCH)
        return phrase_format("on or off");
    struct phrase phrase;
    struct text text = text_over(phrase.text, sizeof phrase.text);
    for (const char *const *choice = setting->choices; *choice; choice++)
        text_add(&text, "%s%s", choice == setting->choices ? "" : choice[1] ? ", " : " or ", *choice);
    return phrase;
}

struct phrase setting_show(const struct setting *setting, const struct settings *settings)
{
    if (setting->kind == SETTING_TUNING)
        return tuning_show(&settings->tuning);
    if (setting->kind == SETTING_LINK)
        return link_setting_show(&settings->link);
    uint64_t value;
    memcpy(&value, (const char *)settings + setting->offset, sizeof value);
    if (setting->kind == SETTING_DURATION)
        return phrase_format("%.15g", (double)value / 1e9);
    if (setting->kind == SETTING_SWITCH)
        return phrase_format("%s", value ? "on" : "off");
    if (setting->kind == SETTING_SIZE)
        return value > 0 ? phrase_format("%" PRIu64, value) : phrase_format("auto");
    /* A peer's value comes out of shared memory, and is not trusted as an index. */
    uint64_t index = 0;
    while (index < value && setting->choices[index])
        index++;
    return phrase_format("%s", setting->choices[index] ? setting->choices[index] : "");
}

static bool parse_word(const struct setting *setting, const char *text, uint64_t *value)
{
    int index;
    if (parse_choice(text, setting->choices, &index)) {
        *value = index;
        return true;
    }
    /* People switch a log or a report on and off, too. */
    bool on = false;
    bool is_log = setting->choices == log_names;
    if (!(is_log || setting->choices == report_names) || !parse_switch(text, &on))
        return false;
    if (is_log)
        *value = on ? LOG_INFO : LOG_OFF;
    else
        *value = on ? REPORT_TABLE : REPORT_OFF;
    return true;
}

static bool parse_value(const struct setting *setting, const char *text, union value *parsed)
{
    bool on = false;
    uint64_t *value = &parsed->word;
    switch (setting->kind) {
    case SETTING_DURATION:
        return parse_duration(text, value) && *value > 0;
    case SETTING_SIZE:
        if (takes_auto(setting) && parse_is_word(text, "auto"))
            return true;
        return parse_size(text, value) && *value >= setting->least;
    case SETTING_SWITCH:
        if (!parse_switch(text, &on))
            return false;
        *value = on;
        return true;
    case SETTING_CHOICE:
        return parse_word(setting, text, value);
    case SETTING_TUNING:
        return tuning_parse(text, &parsed->tuning);
    case SETTING_LINK:
        return link_setting_parse(text, &parsed->link);
    }
    return false;
}

/* A blank text gives no value. `source` names the text in an error. */
static shmccl_status read_value(const struct setting *setting, const char *source, const char *text,
                                struct given_value *given)
{
    struct given_value read = {.is_given = !parse_is_blank(text)};
    if (read.is_given && !parse_value(setting, text, &read.value))
        return error_set(SHMCCL_ERR_ARGUMENT, "%s is \"%.100s\", but it takes %s", source, text,
                         setting_takes(setting).text);
    *given = read;
    return SHMCCL_OK;
}

static shmccl_status find_setting(const shmccl_config *config, const char *name, size_t *index)
{
    if (!config || !name)
        return error_set(SHMCCL_ERR_ARGUMENT, "config_set: %s is NULL", config ? "name" : "config");
    const char *bare = parse_prefix(name, PREFIX);
    char known[512];
    struct text list = text_over(known, sizeof known);
    for (*index = 0; *index < setting_count; ++*index) {
        if (parse_is_word(bare ? bare : name, setting_table[*index].name))
            return SHMCCL_OK;
        text_add(&list, "%s%s", *index ? ", " : "", setting_table[*index].name);
    }
    return error_set(SHMCCL_ERR_ARGUMENT, "there is no setting \"%.100s\"; the settings are %s", name, known);
}

shmccl_status shmccl_config_set(shmccl_config *config, const char *name, const char *value)
{
    size_t index;
    TRY(find_setting(config, name, &index));
    return read_value(&setting_table[index], phrase_format("config_set: %s", name).text, value,
                      &config->values[index]);
}

shmccl_status shmccl_config_set_default(shmccl_config *config, const char *name, const char *value)
{
    size_t index;
    TRY(find_setting(config, name, &index));
    return read_value(&setting_table[index], phrase_format("config_set_default: %s", name).text, value,
                      &config->defaults[index]);
}

shmccl_status shmccl_config_copy(const shmccl_config *original, shmccl_config **config)
{
    if (!config)
        return error_set(SHMCCL_ERR_ARGUMENT, "config is NULL, so there is nowhere to return it");
    shmccl_config *copy = calloc(1, sizeof *copy);
    if (!copy)
        return error_system("cannot allocate a config");
    if (original)
        *copy = *original;
    *config = copy;
    return SHMCCL_OK;
}

shmccl_status shmccl_config_create(shmccl_config **config)
{
    return shmccl_config_copy(NULL, config);
}

void shmccl_config_destroy(shmccl_config *config)
{
    free(config);
}

shmccl_status settings_resolve(const shmccl_config *config, struct settings *settings)
{
    static const shmccl_config empty;
    config = config ? config : &empty;
    *settings = (struct settings){0};
    for (size_t index = 0; index < setting_count; index++) {
        const struct setting *setting = &setting_table[index];
        char variable[64];
        struct text name = text_over(variable, sizeof variable);
        text_add(&name, PREFIX "%s", setting->name);

        struct given_value given = config->values[index];
        if (setting->offset == offsetof(struct settings, timeout))
            settings->is_timeout_from_config = given.is_given;
        if (!given.is_given)
            TRY(read_value(setting, variable, getenv(variable), &given));
        if (!given.is_given)
            given = config->defaults[index];
        if (!given.is_given)
            TRY(read_value(setting, variable, setting->fallback, &given));
        memcpy((char *)settings + setting->offset, &given.value,
               setting->kind == SETTING_TUNING ? sizeof given.value.tuning
               : setting->kind == SETTING_LINK ? sizeof given.value.link
                                               : sizeof given.value.word);
    }
    return SHMCCL_OK;
}
