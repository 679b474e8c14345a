/* Finds running jobs through /proc: a job's shared file has no name, but each of its ranks holds it open. */
#pragma once

#include "tools/status/scan.h"

#include <sys/types.h>

/* The jobs of `process` and of its descendants, or all of this user's if that is 0. Their files stay open. */
struct survey find_jobs(pid_t process);
