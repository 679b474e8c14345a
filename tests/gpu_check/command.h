/* Runs one program under a deadline, and leaves none of its processes behind. */
#pragma once

#include <stdbool.h>

#define STATUS_NOT_FOUND 127

struct command {
    const char *arguments[40]; /* up to the first NULL */
    const char *variables[8];  /* "NAME=VALUE"; any may be NULL */
    const char *libraries;     /* a folder to search before all others; may be NULL */
    /* The program is the machine's own, and so must not find the bundle's libraries. */
    bool is_external;
    double seconds;
    bool may_need_longer; /* so missing that deadline is no failure */
};

struct command_result {
    int status; /* the exit status, or 128 plus the signal */
    bool was_killed;
    char *out, *err;
};

/* Installs signal handlers: from now on SIGINT and its like kill the running command, and set a flag. */
void commands_prepare(void);
bool commands_are_interrupted(void);

/* With --simulated the program runs under gpusim. */
struct command_result command_run(const struct command *command, double seconds);
/* The command line, quoted for a shell. */
const char *command_text(const struct command *command);

/* The path of one of the bundle's programs. */
const char *bundled(const char *program);
