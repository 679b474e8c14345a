#include "tools/common/isolate.h"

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
    _Atomic double seconds;
    _Atomic double deadline;
    bool has_returned;
    shmccl_status status;
    char error[ERROR_TEXT_BYTES];
    alignas(max_align_t) char data[];
};

static struct outcome *own_outcome; /* in the child */

static void allow(struct outcome *outcome, double seconds)
{
    outcome->seconds = seconds;
    outcome->deadline = clock_now() + seconds;
}

void isolate_renew(double seconds)
{
    allow(own_outcome, seconds);
}

static bool ends_in_time(pid_t child, const struct outcome *outcome, int *wait_status)
{
    for (; waitpid(child, wait_status, WNOHANG) == 0; clock_sleep(1e-3))
        if (clock_now() > outcome->deadline)
            return false;
    return true;
}

static shmccl_status await(const char *what, pid_t child, struct outcome *outcome)
{
    int wait_status = 0;
    if (!ends_in_time(child, outcome, &wait_status)) {
        double seconds = outcome->seconds;
        kill(child, SIGKILL);
        allow(outcome, SECONDS_TO_DIE);
        ends_in_time(child, outcome, &wait_status);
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
    allow(outcome, seconds);

    /* If we were started with it ignored, the child's status would be lost. */
    signal(SIGCHLD, SIG_DFL);
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        own_outcome = outcome;
        outcome->status = probe(outcome->data);
        snprintf(outcome->error, sizeof outcome->error, "%s", shmccl_last_error());
        outcome->has_returned = true;
        fflush(NULL);
        _exit(0);
    }
    shmccl_status status =
        child < 0 ? error_system("cannot start a process for %s", what) : await(what, child, outcome);
    memcpy(data, outcome->data, bytes);
    munmap(outcome, length);
    return status;
}
