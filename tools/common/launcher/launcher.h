/*
 * The launcher is two processes. The front is the one that the user started and signals. Its child, the
 * keeper, is the parent of the ranks. Each kills all that is left of the job if the other dies, even of
 * SIGKILL.
 *
 * The ranks stay in the front's process group, so the terminal stops, interrupts and feeds them as it would
 * one program. The keeper leaves that group, to survive a SIGKILL that is sent to all of it.
 */
#pragma once

#include "tools/common/launcher/job.h"

#define EXIT_SIGNALLED 128 /* plus the signal */

/*
 * The front hands each signal to the keeper as the value of this one, which is queued and never merged. The
 * value is negated if a key on the terminal sent the signal. When the keeper sends this one to the front, the
 * front answers with the value 0, after all that it had yet to hand over.
 */
#define SIGNAL_MESSAGE (SIGRTMIN + 1)

/* Both return the job's exit status. `signals` are blocked, and are to be waited for. */
int launcher_run(struct job *job);
int supervisor_run(const struct job *job, pid_t front, sigset_t signals);

static inline bool signal_is_from_keyboard(const siginfo_t *signal)
{
    return signal->si_code == SI_KERNEL && (signal->si_signo == SIGINT || signal->si_signo == SIGQUIT);
}
