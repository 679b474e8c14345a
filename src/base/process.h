/* What /proc says about other processes. Ids are those of the PID namespace that /proc was mounted for. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define PROCESS_SELF ((pid_t)-1)

/* 0 if the process is gone, or its parent is outside the namespace. */
pid_t process_parent(pid_t process);

int process_thread_count(pid_t process); /* 0 if it is gone */

bool process_is_dumping_core(pid_t process);

/* Whether it has begun to exit or to dump its core. */
bool process_is_dying(pid_t process);

/* A digest that tells the process from any other, whatever their namespaces; 0 if it is gone. */
uint64_t process_identity(pid_t process);

/*
 * Whether the process was started with the values that these variables have in the caller now. The list ends
 * in NULL. False if its environment cannot be read.
 */
bool process_started_with(pid_t process, const char *const *variables);
