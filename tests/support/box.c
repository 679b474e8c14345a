#include "support/box.h"

#include "base/numbers.h"
#include "sim/gpusim.h"
#include "support/device.h"

#include <criterion/hooks.h>
#include <criterion/internal/ordered-set.h>
#include <ctype.h>
#include <dlfcn.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* Names a file that the simulated run removes at the end of the test, which proves that it ran the test. */
#define TOKEN_VARIABLE "TEST_BOX_TOKEN"
#define SKIP_PREFIX "skipped: "

static const char *mode(void)
{
    const char *words = getenv("TEST_MODE");
    return words ? words : "";
}

static bool insists_on_gpus(void)
{
    const char *simulated = getenv("TEST_SIMULATED");
    return simulated && strcmp(simulated, "0") == 0;
}

bool box_excuses(const char *option, const char *reason)
{
    const char *found = strstr(mode(), option);
    size_t length = found ? strcspn(found, " ") : 0;
    bool takes_any_value = !strchr(option, '=');
    if (!found || !box_is_simulated() || !(takes_any_value || length == strlen(option)))
        return false;
    dprintf(STDOUT_FILENO, SKIP_PREFIX "excused under %.*s: %s\n", (int)length, found, reason);
    return true;
}

void box_skip(const char *reason)
{
    const char *token = getenv(TOKEN_VARIABLE);
    if (token || insists_on_gpus())
        dprintf(STDOUT_FILENO, SKIP_PREFIX "%s\n", reason);
    if (token)
        unlink(token);
    cr_skip_test("%s", reason);
}

bool box_is_simulated(void)
{
    return getenv(TOKEN_VARIABLE) != NULL;
}

bool box_is_slow(void)
{
    return dlsym(RTLD_DEFAULT, "gpusim_set") != NULL;
}

static bool succeeds(pid_t child)
{
    int status = 0;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

/* Counts the GPUs in a child, since a process that has used CUDA cannot fork ranks that use it. */
static bool has_real_gpus(void)
{
    const char *simulated = getenv("TEST_SIMULATED");
    if (insists_on_gpus())
        return true;
    if (*mode() || (simulated && strcmp(simulated, "1") == 0))
        return false;
    pid_t child = fork();
    if (child == 0)
        _exit(device_count() > 0 ? EXIT_SUCCESS : EXIT_FAILURE);
    return succeeds(child);
}

static _Noreturn void exec_simulated_run(const char *box, const char *token, int output)
{
    char program[PATH_MAX] = "", gpusim[PATH_MAX + 8], filter[256], options[256], words[512];
    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0)
        _exit(EXIT_FAILURE);
    snprintf(gpusim, sizeof gpusim, "%.*sgpusim", (int)(basename(program) - program), program);
    snprintf(filter, sizeof filter, "--filter=%s/%s", criterion_current_suite->name,
             criterion_current_test->name);
    snprintf(options, sizeof options, "--box %s", box);
    snprintf(words, sizeof words, "%s", mode());

    unsetenv("CUDA_VISIBLE_DEVICES"); /* it names the machine's GPUs, and not the box's */
    char *arguments[64] = {gpusim};
    size_t count = 1;
    for (char *word = strtok(words, " "); word && count < LENGTH_OF(arguments) / 2;
         word = strtok(NULL, " ")) {
        if (isupper((unsigned char)*word)) {
            putenv(word);
            continue;
        }
        arguments[count++] = "--set";
        arguments[count++] = word;
    }
    for (char *word = strtok(options, " "); word && count < LENGTH_OF(arguments) - 4;
         word = strtok(NULL, " "))
        arguments[count++] = word;
    arguments[count++] = "--";
    arguments[count++] = program;
    arguments[count++] = filter;

    prctl(PR_SET_PDEATHSIG, SIGTERM);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    unsetenv("BXFI_MAP"); /* or Criterion takes the new process for one of its workers */
    setenv(TOKEN_VARIABLE, token, 1);
    execv(gpusim, arguments);
    perror(gpusim);
    _exit(EXIT_FAILURE);
}

static void run_simulated(const char *box)
{
    char token[] = P_tmpdir "/shmccl-test-XXXXXX";
    int output = mkstemp(token);
    cr_assert(output >= 0, "cannot make %s", token);
    pid_t child = fork();
    if (child == 0)
        exec_simulated_run(box, token, output);
    bool has_passed = succeeds(child);
    bool has_finished = unlink(token) != 0;

    static char text[16384];
    if (pread(output, text, sizeof text - 1, 0) < 0)
        cr_log_warn("cannot read the output of the simulated run");
    close(output);
    cr_assert(has_passed && has_finished, "on the simulated box %s, with TEST_MODE=\"%s\":\n%s", box, mode(),
              text);
    const char *reason = strstr(text, SKIP_PREFIX);
    if (!reason)
        return;
    reason += strlen(SKIP_PREFIX);
    cr_skip_test("%.*s", (int)strcspn(reason, "\n"), reason);
}

void box_run(const char *box, bool takes_real_gpus, void (*test)(void))
{
    const char *token = getenv(TOKEN_VARIABLE);
    if (!token && !(takes_real_gpus && has_real_gpus())) {
        run_simulated(box);
        return;
    }
    /*
     * Real GPUs map streams to 8 hardware queues by default, so one thread rank's spinning kernel can block
     * another rank's.
     */
    if (!token)
        setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    gpusim_decode_function *decode = (gpusim_decode_function *)dlsym(RTLD_DEFAULT, "gpusim_decode");
    if (decode)
        decode();
    test();
    if (token)
        unlink(token);
}

ReportHook(PRE_ALL)(struct criterion_test_set *tests)
{
    if (!getenv("TEST_LIST_GPU_TESTS"))
        return;
    FOREACH_SET(const struct criterion_suite_set *suite, tests->suites)
    {
        if (!suite->tests)
            continue;
        FOREACH_SET(const struct criterion_test *test, suite->tests)
        if (test->data->description && strcmp(test->data->description, TAKES_REAL_GPUS) == 0)
            printf("%s/%s\n", test->category, test->name);
    }
    exit(EXIT_SUCCESS);
}
