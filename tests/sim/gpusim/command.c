#include "gpusim/command.h"

#include <err.h>
#include <errno.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    STATUS_CANNOT_RUN = 126,
    STATUS_NOT_FOUND = 127,
    STATUS_SIGNALLED = 128
};

_Noreturn static void exec_command(char *const *arguments, pid_t parent, const sigset_t *mask)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        _exit(STATUS_CANNOT_RUN);
    sigprocmask(SIG_SETMASK, mask, NULL);
    execvp(arguments[0], arguments);
    int status = errno == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN;
    warn("cannot run %s", arguments[0]);
    _exit(status);
}

int command_run(char *const *arguments)
{
    static const int awaited[] = {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM};
    sigset_t signals, original;
    sigemptyset(&signals);
    for (size_t i = 0; i < sizeof awaited / sizeof *awaited; i++)
        sigaddset(&signals, awaited[i]);
    sigprocmask(SIG_BLOCK, &signals, &original);
    signal(SIGCHLD, SIG_DFL);

    pid_t parent = getpid();
    pid_t child = fork();
    if (child < 0) {
        warn("cannot start %s", arguments[0]);
        return STATUS_CANNOT_RUN;
    }
    if (child == 0)
        exec_command(arguments, parent, &original);

    int status;
    while (waitpid(child, &status, WNOHANG) != child) {
        siginfo_t info;
        int number = sigwaitinfo(&signals, &info);
        /* A terminal's signal has already reached the whole process group. */
        if (number > 0 && number != SIGCHLD && info.si_code != SI_KERNEL)
            kill(child, number);
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : STATUS_SIGNALLED + WTERMSIG(status);
}
