/*
 * Runs shell commands as a user would: in a session of their own, in the source tree, with the build's
 * programs on PATH and no other variable. Whatever goes wrong or takes too long fails the test.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <sys/types.h>

struct shell {
    pid_t process; /* of the shell, or of the program if the command starts with exec */
    int terminal;  /* its stdin and controlling terminal: what is written here is typed */
    int pipes[2];
    char out[65536];
    char err[65536];
    int status; /* once finished: the exit status, or minus the signal */
};

/* Where this program and the others of its build lie now. */
const char *program_folder(void);

struct shell *shell_start(const char *command);
/* Reads until stdout holds the text. */
void shell_await(struct shell *shell, const char *text);
void shell_type(const struct shell *shell, const char *keys);
/* Reads until no process holds stdout or stderr any more, which shows that none has survived. */
struct shell *shell_finish(struct shell *shell);

/* Starts and finishes. */
struct shell *shell_run(const char *command);
/* The same, and expects this status and exactly this on stdout. */
struct shell *shell_expect(const char *command, int status, const char *out);
/* The same, and expects this status, nothing on stdout, and the message as part of stderr. */
void shell_expect_error(const char *command, int status, const char *message);
/* The same, and expects success and one JSON document, which the caller releases. */
json_t *shell_json(const char *command);
/* Expects that the member, written as compact JSON, is this text. */
void expect_member(const json_t *object, const char *key, const char *expected);
