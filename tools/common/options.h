/* A subcommand describes its options in one table, which serves both the parser and --help. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

#define EXIT_USAGE 2

struct command_option {
    const char *name;  /* without the dashes */
    const char *value; /* what --help calls its value; NULL for a flag */
    const char *help;
    char letter; /* 0 if it has no short form */

    /* One of these is where the value goes. It is left alone unless the option is given. */
    bool *flag;
    const char **text;
    int *number;           /* from `least` to `most` */
    int *choice;           /* an index into `choices` */
    uint64_t *bytes;       /* 4096, 4M, 4 MiB */
    uint64_t *nanoseconds; /* 90, 500ms, 10min */

    int least, most;
    const char *const *choices; /* ends in NULL */
};

struct usage {
    const char *command;
    const char *operands; /* such as "PROGRAM [ARGUMENT]..."; NULL if it takes none */
    const char *description;
    const char *example;
    const struct command_option *options; /* ends in a row without a name */
};

/*
 * Reads the options before the first operand, and returns the operands, which end in NULL. Exits after
 * --help, and with EXIT_USAGE after a mistake.
 */
char **options_parse(const struct usage *usage, int argc, char **argv);

/* Reports a mistake that the table cannot express, and exits with EXIT_USAGE. */
_Noreturn void options_refuse(const struct usage *usage, const char *format, ...) PRINTF_LIKE(2);
