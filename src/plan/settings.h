/* The one table of settings. It serves shmccl_config, the SHMCCL_* variables, --help and the docs. */
#pragma once

#include "plan/figures.h"
#include "plan/tuning.h"

#include <stdbool.h>
#include <stdint.h>

/* The values of the settings that are a choice, in the order of their words in the table. */
enum sharing {
    SHARING_GATED,
    SHARING_SPIN
};
enum on_failure {
    ON_FAILURE_DRAIN,
    ON_FAILURE_STOP
};
enum report_form {
    REPORT_OFF,
    REPORT_TABLE,
    REPORT_JSON
};
enum simd {
    SIMD_AUTO,
    SIMD_PORTABLE,
    SIMD_AVX2,
    SIMD_AVX512,
    SIMD_COUNT
};

extern const char *const simd_names[];

/* A word is a duration in nanoseconds, a size in bytes, a switch as 0 or 1, or a choice's index. */
struct settings {
    uint64_t timeout;
    uint64_t log;    /* enum log_level */
    uint64_t report; /* enum report_form */
    uint64_t algorithm;
    uint64_t route;
    uint64_t p2p;
    uint64_t sharing;
    uint64_t memory;
    uint64_t piece; /* 0 leaves it to the library */
    struct tuning tuning;
    struct link_setting link;
    uint64_t wire; /* enum slot_format */
    uint64_t simd;
    uint64_t on_failure;
    uint64_t is_timeout_from_config; /* then the variable has no effect */
    uint64_t narrows_float32;        /* its sums travel as bfloat16 where `wire` leaves them exact */
};

enum setting_kind {
    SETTING_DURATION,
    SETTING_SIZE,
    SETTING_SWITCH,
    SETTING_CHOICE,
    SETTING_TUNING,
    SETTING_LINK
};

struct setting {
    const char *name; /* without "SHMCCL_" */
    enum setting_kind kind;
    const char *fallback; /* the default, as a user would type it */
    const char *help;
    size_t offset;              /* in struct settings */
    const char *const *choices; /* ends in NULL */
    uint64_t least;             /* of a size */
    bool shared;                /* all ranks must have the same value */
};

extern const struct setting setting_table[];
extern const size_t setting_count;

/* What the setting accepts, such as "off, warn, info or debug". */
struct phrase setting_takes(const struct setting *setting);
/* Its value in `settings`, as a user would type it. */
struct phrase setting_show(const struct setting *setting, const struct settings *settings);

/* Takes each value from `config` (which may be NULL), else from the environment, else from the default. */
shmccl_status settings_resolve(const shmccl_config *config, struct settings *settings);

static inline double settings_timeout(const struct settings *settings)
{
    return (double)settings->timeout / 1e9;
}
