#include "cli/isolate.h"

#include "base/clock.h"
#include "base/error.h"

#include <signal.h>
#include <stdalign.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* A process that is stuck in a driver does not die even of SIGKILL. */
#define SECONDS_TO_DIE 1.0

struct outcome {
    bool has_returned;
    shmccl_status status;
    char error[ERROR_TEXT_BYTES];
    alignas(max_align_t) char data[];
};

static bool ends_within(pid_t child, double seconds, int *wait_status)
{
    for (double deadline = clock_now() + seconds; waitpid(child, wait_status, WNOHANG) == 0;
         clock_sleep(1e-3))
        if (clock_now() > deadline)
            return false;
    return true;
}

static shmccl_status await(const char *what, double seconds, pid_t child, const struct outcome *outcome)
{
    int wait_status = 0;
    if (!ends_within(child, seconds, &wait_status)) {
        kill(child, SIGKILL);
        ends_within(child, SECONDS_TO_DIE, &wait_status);
        return error_set(SHMCCL_ERR_TIMEOUT, "%s did not finish within %g s", what, seconds);
    }
    if (WIFSIGNALED(wait_status))
        return error_set(SHMCCL_ERR_SYSTEM, "%s crashed (%s)", what, strsignal(WTERMSIG(wait_status)));
    if (!outcome->has_returned)
        return error_set(SHMCCL_ERR_SYSTEM, "%s exited with status %d", what, WEXITSTATUS(wait_status));
    return outcome->status == SHMCCL_OK ? SHMCCL_OK : error_set(outcome->status, "%s", outcome->error);
}

shmccl_status isolate(const char *what, double seconds, shmccl_status (*probe)(void *data), void *data,
                      size_t bytes)
{
    size_t length = sizeof(struct outcome) + bytes;
    struct outcome *outcome = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (outcome == MAP_FAILED)
        return error_system("cannot map memory for %s", what);
    memcpy(outcome->data, data, bytes);

    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        outcome->status = probe(outcome->data);
        snprintf(outcome->error, sizeof outcome->error, "%s", shmccl_last_error());
        outcome->has_returned = true;
        fflush(NULL);
        _exit(0);
    }
    shmccl_status status = child < 0 ? error_system("cannot start a process for %s", what)
                                     : await(what, seconds, child, outcome);
    memcpy(data, outcome->data, bytes);
    munmap(outcome, length);
    return status;
}
