/*
 * The launcher is two processes. The front process is the one that the user started and signals. Its child,
 * the supervisor, is the parent of the ranks. Each kills all that is left of the job if the other dies, even
 * of SIGKILL.
 *
 * The ranks stay in the front's process group, so the terminal stops, interrupts and feeds them as it would
 * one program. The supervisor leaves that group, to survive a SIGKILL that is sent to all of it.
 */
#pragma once

#include "tools/common/launcher/job.h"

#define DEFAULT_GRACE_SECONDS 10

/*
 * Sets the job's size if that is 0, shares out the CPUs, and exports the ranks' common variables. The ranks
 * are bound to their CPUs only if `binds`. Returns the exit status, and has reported any failure.
 */
int launcher_prepare(struct job *job, bool binds);

/* Runs a prepared job, with the caller as the front process. Returns the job's exit status. */
int launcher_run(struct job *job);
