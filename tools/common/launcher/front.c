/* The front process: forks the supervisor, forwards signals to it, and ends as the job did. */
#include "base/numbers.h"
#include "tools/common/launcher/descendants.h"
#include "tools/common/launcher/launcher.h"
#include "tools/common/launcher/supervisor.h"
#include "tools/common/output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* A signal that was ignored at the start, as under nohup, stays ignored. */
static sigset_t block_signals(sigset_t *previous)
{
    static const int forwarded[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    sigset_t signals;
    sigemptyset(&signals);
    for (size_t index = 0; index < LENGTH_OF(forwarded); index++) {
        struct sigaction action;
        if (sigaction(forwarded[index], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&signals, forwarded[index]);
    }
    signal(SIGCHLD, SIG_DFL);
    sigaddset(&signals, SIGCHLD);
    sigaddset(&signals, SIGNAL_MESSAGE);
    sigprocmask(SIG_BLOCK, &signals, previous);
    return signals;
}

/* A standard stream that is closed, or only reserved, would give its number to a file of each rank. */
static void fill_standard_streams(void)
{
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++) {
        int flags = fcntl(stream, F_GETFL);
        int filler = flags < 0 || flags & O_PATH ? open("/dev/null", O_RDWR) : stream;
        if (filler >= 0 && filler != stream) {
            dup2(filler, stream);
            close(filler);
        }
    }
}

/* Returns the supervisor's wait status. `last` is the last value that was forwarded, other than 0. */
static int forward_signals(pid_t supervisor, const sigset_t *signals, int *last)
{
    int wait_status = 0;
    while (waitpid(supervisor, &wait_status, WNOHANG) == 0) {
        siginfo_t received;
        if (sigwaitinfo(signals, &received) < 0 || received.si_signo == SIGCHLD)
            continue;
        int value = received.si_signo == SIGNAL_MESSAGE ? 0 : received.si_signo;
        value = signal_is_from_keyboard(&received) ? -value : value;
        *last = value != 0 ? value : *last;
        sigqueue(supervisor, SIGNAL_MESSAGE, (union sigval){value});
    }
    return wait_status;
}

int launcher_run(struct job *job)
{
    fill_standard_streams();
    /* A shell may have left us children of its own, such as the tee of `> >(tee log)`. */
    struct processes inherited = descendants_list(NULL);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    sigset_t signals = block_signals(&job->signal_mask);
    pid_t front = getpid();
    pid_t supervisor = fork();
    if (supervisor == 0)
        _exit(supervisor_run(job, front, signals));
    if (supervisor < 0) {
        free(inherited.ids);
        return output_error("cannot start a process: %s", strerror(errno));
    }

    int last = 0;
    int wait_status = forward_signals(supervisor, &signals, &last);
    int status = WEXITSTATUS(wait_status);
    if (WIFSIGNALED(wait_status) && WTERMSIG(wait_status) == SIGNAL_MESSAGE) {
        /* The job had ended, and the signal cut short the copying of its output. */
        status = EXIT_SIGNALLED + abs(last);
    } else if (WIFSIGNALED(wait_status)) {
        descendants_kill(&inherited);
        status = EXIT_SIGNALLED + WTERMSIG(wait_status);
        output_error("the ranks' parent (pid %d) was killed, which ended the job", (int)supervisor);
    }
    free(inherited.ids);

    /* A shell leaves its loop or script on Ctrl-C only if the command itself died of it. */
    if (last == -SIGINT && status == EXIT_SIGNALLED + SIGINT) {
        raise(SIGINT);
        sigprocmask(SIG_UNBLOCK, &signals, NULL);
    }
    return status;
}
