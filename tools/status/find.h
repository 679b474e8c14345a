/* Finds running jobs through /proc: a job's shared file has no name, but each of its ranks holds it open. */
#pragma once

#include "tools/status/scan.h"

#include <sys/types.h>

/* Visits the jobs of `process` and of its descendants, or all of this user's if that is 0. */
void find_jobs(pid_t process, const struct visitor *visitor);
