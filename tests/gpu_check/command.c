#include "gpu_check/command.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "gpu_check/check.h"
#include "tools/common/launcher/descendants.h"

#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define GRACE_SECONDS 2
#define MOST_OUTPUT_BYTES (16 * MIB)
#define PLAIN_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=/.,:"

static volatile sig_atomic_t is_interrupted;
/* Processes that outlived SIGKILL, as in a hung driver. No later command waits for them again. */
static struct processes survivors;

static void note_interrupt(int number)
{
    (void)number;
    is_interrupted = true;
}

void commands_prepare(void)
{
    /* Launchers and test runners start process groups of their own, which one kill would miss. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    survivors = descendants_list(NULL);
    signal(SIGCHLD, SIG_DFL);
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};
    for (size_t index = 0; index < LENGTH_OF(signals); index++)
        if (signal(signals[index], note_interrupt) == SIG_IGN)
            signal(signals[index], SIG_IGN); /* as under nohup */
}

bool commands_are_interrupted(void)
{
    return is_interrupted;
}

const char *bundled(const char *program)
{
    return formatted("%s/bin/%s", check.folder, program);
}

static void search_first(const char *folder)
{
    const char *others = getenv("LD_LIBRARY_PATH");
    setenv("LD_LIBRARY_PATH", others && *others ? formatted("%s:%s", folder, others) : folder, true);
}

static _Noreturn void exec_command(const struct command *command, int out, int errors)
{
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
    dup2(out, STDOUT_FILENO);
    dup2(errors, STDERR_FILENO);
    for (size_t index = 0; index < LENGTH_OF(command->variables); index++)
        if (command->variables[index])
            putenv((char *)command->variables[index]);
    /* LD_LIBRARY_PATH takes precedence over RUNPATH, so the bundle's libraries must come first in it. */
    if (!command->is_external)
        search_first(formatted("%s/lib", check.folder));
    /* The bundle's hwloc would load the plugins of the machine's, which may be of another version. */
    setenv("HWLOC_PLUGINS_PATH", check.scratch, false);
    if (command->libraries)
        search_first(command->libraries);

    const char *simulated[LENGTH_OF(command->arguments) + 5] = {bundled("gpusim"), "--box", check.box, "--"};
    memcpy(simulated + 4, command->arguments, sizeof command->arguments);
    const char *const *arguments = check.is_simulated ? simulated : command->arguments;
    execvp(arguments[0], (char *const *)arguments);
    warn("cannot run %s", arguments[0]);
    _exit(STATUS_NOT_FOUND);
}

/* The child stays unreaped, so that its id names no other process group. */
static bool ends_within(pid_t child, double seconds, bool heeds_interrupts, siginfo_t *info)
{
    for (double deadline = clock_now() + seconds;; clock_sleep(0.005)) {
        *info = (siginfo_t){0};
        if (waitid(P_PID, child, info, WEXITED | WNOHANG | WNOWAIT) == 0 && info->si_pid == child)
            return true;
        if (clock_now() > deadline || (heeds_interrupts && is_interrupted))
            return false;
    }
}

/* Returns the last MOST_OUTPUT_BYTES of the file, and closes it. */
static char *read_end(int file)
{
    size_t size = larger(lseek(file, 0, SEEK_END), 0);
    size_t length = smaller(size, MOST_OUTPUT_BYTES);
    char *text = calloc(length + 1, 1);
    if (!text || pread(file, text, length, (off_t)(size - length)) < 0)
        err(EXIT_FAILURE, "cannot read a program's output");
    close(file);
    return text;
}

static int open_output(void)
{
    int file = memfd_create("output", MFD_CLOEXEC);
    if (file < 0 || fcntl(file, F_SETFL, O_APPEND) != 0)
        err(EXIT_FAILURE, "cannot make a file for a program's output");
    return file;
}

struct command_result command_run(const struct command *command, double seconds)
{
    int out = open_output();
    int errors = open_output();
    pid_t child = fork();
    if (child < 0)
        err(EXIT_FAILURE, "cannot start %s", command->arguments[0]);
    if (child == 0)
        exec_command(command, out, errors);

    siginfo_t info;
    struct command_result result = {.was_killed = !ends_within(child, seconds, true, &info)};
    if (result.was_killed) {
        kill(-child, SIGTERM);
        ends_within(child, GRACE_SECONDS, false, &info);
    }
    kill(-child, SIGKILL);
    descendants_kill(&survivors);
    while (waitpid(-1, NULL, WNOHANG) > 0)
        continue;
    free(survivors.ids);
    survivors = descendants_list(NULL);

    result.status = info.si_code == CLD_EXITED ? info.si_status : 128 + info.si_status;
    result.out = read_end(out);
    result.err = read_end(errors);
    return result;
}

static const char *with_word(const char *text, const char *word)
{
    const char *quote = word[strspn(word, PLAIN_CHARACTERS)] ? "'" : "";
    return formatted("%s %s%s%s", text, quote, word, quote);
}

const char *command_text(const struct command *command)
{
    const char *text = check.is_simulated ? formatted("gpusim --box %s -- env", check.box) : "env";
    for (size_t index = 0; index < LENGTH_OF(command->variables); index++)
        if (command->variables[index])
            text = with_word(text, command->variables[index]);
    for (const char *const *word = command->arguments; *word; word++)
        text = with_word(text, *word);
    return text;
}
