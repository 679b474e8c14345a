/* Reads values as people type them: in any case, with blanks around, whatever the locale. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Each returns false, and leaves its output alone, if the text is not such a value or does not fit. */

bool parse_is_blank(const char *text); /* NULL too */
bool parse_is_word(const char *text, const char *word);
bool parse_choice(const char *text, const char *const *words, int *index); /* the words end in NULL */
bool parse_switch(const char *text, bool *on);      /* 1, on, true, yes; 0, off, false, no */
bool parse_size(const char *text, uint64_t *bytes); /* 4096, 4M, 4 MiB, 1.5gb; powers of 1024 */
bool parse_thousandths(const char *text, uint64_t most, uint64_t *thousandths); /* 12, 1.25 */
/* 90, 0.5, 500ms, 10 min, 2h. Any longer time than INT64_MAX nanoseconds, or 292 years, counts as that. */
bool parse_duration(const char *text, uint64_t *nanoseconds);

/* What follows the prefix, or NULL if the text does not start with it. */
const char *parse_prefix(const char *text, const char *prefix);
