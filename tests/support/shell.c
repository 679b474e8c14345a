#include "support/shell.h"

#include "base/clock.h"

#include <criterion/criterion.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define TIMEOUT_SECONDS 60
#define MAX_SHELLS 64

/* Each test is a process, so these last as long as the test. */
static struct shell shells[MAX_SHELLS];
static int shell_count;

const char *program_folder(void)
{
    static _Thread_local char program[PATH_MAX];
    return realpath("/proc/self/exe", program) ? dirname(program) : ".";
}

static _Noreturn void exec_shell(const char *command, const char *terminal, int out, int err)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    setsid();
    dup2(open(terminal, O_RDWR | O_CLOEXEC), STDIN_FILENO);
    dup2(out, STDOUT_FILENO);
    dup2(err, STDERR_FILENO);
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "PATH=%s:/usr/bin:/bin", program_folder());
    char *variables[] = {path, "HOME=/nonexistent", NULL};
    /* A program that was copied to another machine has no source tree. */
    if (chdir(SOURCE_FOLDER) == 0 || chdir("/") == 0)
        execle("/bin/sh", "sh", "-c", command, NULL, variables);
    _exit(EXIT_FAILURE);
}

struct shell *shell_start(const char *command)
{
    cr_assert_lt(shell_count, MAX_SHELLS);
    struct shell *shell = &shells[shell_count++];
    shell->terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    cr_assert(shell->terminal >= 0 && unlockpt(shell->terminal) == 0, "cannot open a terminal");
    const char *terminal = ptsname(shell->terminal);
    int out[2];
    int err[2];
    cr_assert_eq(pipe2(out, O_CLOEXEC), 0);
    cr_assert_eq(pipe2(err, O_CLOEXEC), 0);
    shell->process = fork();
    if (shell->process == 0)
        exec_shell(command, terminal, out[1], err[1]);
    cr_assert_gt(shell->process, 0);
    close(out[1]);
    close(err[1]);
    shell->pipes[0] = out[0];
    shell->pipes[1] = err[0];
    return shell;
}

/* Returns false once both pipes have ended. */
static bool read_more(struct shell *shell, double deadline)
{
    if (shell->pipes[0] < 0 && shell->pipes[1] < 0)
        return false;
    if (clock_now() > deadline) {
        kill(-shell->process, SIGKILL);
        cr_assert_fail("still running; stdout: %s\nstderr: %s", shell->out, shell->err);
    }
    struct pollfd watched[] = {{shell->pipes[0], POLLIN, 0}, {shell->pipes[1], POLLIN, 0}};
    poll(watched, 2, 1000);
    for (int stream = 0; stream < 2; stream++) {
        char *text = stream == 0 ? shell->out : shell->err;
        size_t length = strlen(text);
        cr_assert_lt(length, sizeof shell->out - 1, "too much output");
        if (watched[stream].revents &&
            read(shell->pipes[stream], text + length, sizeof shell->out - 1 - length) <= 0) {
            close(shell->pipes[stream]);
            shell->pipes[stream] = -1;
        }
    }
    return true;
}

void shell_await(struct shell *shell, const char *text)
{
    for (double deadline = clock_now() + TIMEOUT_SECONDS; !strstr(shell->out, text);)
        cr_assert(read_more(shell, deadline), "no \"%s\" in: %s\nstderr: %s", text, shell->out, shell->err);
}

void shell_type(const struct shell *shell, const char *keys)
{
    cr_assert_eq(write(shell->terminal, keys, strlen(keys)), (ssize_t)strlen(keys));
}

struct shell *shell_finish(struct shell *shell)
{
    for (double deadline = clock_now() + TIMEOUT_SECONDS; read_more(shell, deadline);)
        continue;
    int status;
    cr_assert_eq(waitpid(shell->process, &status, 0), shell->process);
    shell->status = WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
    close(shell->terminal);
    return shell;
}

struct shell *shell_run(const char *command)
{
    return shell_finish(shell_start(command));
}

struct shell *shell_expect(const char *command, int status, const char *out)
{
    struct shell *shell = shell_run(command);
    cr_expect_eq(shell->status, status, "%s: status %d; stderr: %s", command, shell->status, shell->err);
    cr_expect_str_eq(shell->out, out, "%s printed:\n%s\nstderr: %s", command, shell->out, shell->err);
    return shell;
}

void shell_expect_error(const char *command, int status, const char *message)
{
    const struct shell *shell = shell_expect(command, status, "");
    cr_expect(strstr(shell->err, message), "%s: no \"%s\" in: %s", command, message, shell->err);
}

json_t *shell_json(const char *command)
{
    const struct shell *shell = shell_run(command);
    cr_assert_eq(shell->status, 0, "%s: %s", command, shell->err);
    json_error_t error;
    json_t *document = json_loads(shell->out, JSON_REJECT_DUPLICATES, &error);
    cr_assert_not_null(document, "%s: %s", command, error.text);
    return document;
}

void expect_member(const json_t *object, const char *key, const char *expected)
{
    char *text = json_dumps(json_object_get(object, key), JSON_COMPACT | JSON_ENCODE_ANY);
    cr_assert_not_null(text, "there is no %s", key);
    cr_expect_str_eq(text, expected, "%s is %s", key, text);
    free(text);
}
