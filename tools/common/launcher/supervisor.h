/* The parent of the ranks, and how the front process talks to it. launcher.h says why there are two. */
#pragma once

#include "tools/common/launcher/job.h"

#define EXIT_SIGNALLED 128 /* plus the signal */

/*
 * The front forwards each signal to the supervisor as the value of this real-time signal, which is queued and
 * never merged. The value is negated if a key on the terminal sent the signal. When the supervisor sends this
 * signal to the front, the front first forwards all that it has pending, and then answers with the value 0.
 */
#define SIGNAL_MESSAGE (SIGRTMIN + 1)

/* Runs in the front's child, and returns the job's exit status. `signals` are blocked, for it to wait on. */
int supervisor_run(const struct job *job, pid_t front, sigset_t signals);

static inline bool signal_is_from_keyboard(const siginfo_t *signal)
{
    return signal->si_code == SI_KERNEL && (signal->si_signo == SIGINT || signal->si_signo == SIGQUIT);
}
