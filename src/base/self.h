/* This process and its helper threads. */
#pragma once

#include <shmccl/shmccl.h>

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

/*
 * Identifies this process, which a pid does not do across namespaces. A forked child gets a new token.
 * self_token_now is a cheap copy, valid once self_token() has been called here or in an ancestor.
 */
uint64_t self_token(void);
extern uint64_t self_token_now;

/* Guards the library's process-wide lists. It is held across fork, so a child finds them consistent. */
void self_lock(void);
bool self_try_lock(void);
void self_unlock(void);

/* Starts a thread with all signals blocked and the default floating-point mode. `name` has at most 15
 * characters. */
shmccl_status self_start_thread(const char *name, void *(*run)(void *), void *argument, pthread_t *thread);
/* The same, but it returns an error number and leaves the last error alone. */
int self_try_thread(const char *name, void *(*run)(void *), void *argument, pthread_t *thread);

/*
 * For finding deadlocks. A thread counts as asleep while it cannot make a call unless a peer or another
 * thread acts first: 1 when that begins, and -1 when it ends.
 */
void self_count_asleep(int change);
/* pthread_cond_wait, during which the thread counts as asleep. */
void self_wait(pthread_cond_t *condition, pthread_mutex_t *mutex);
/* Whether that is true of every thread of the process but the caller. */
bool self_is_asleep(void);
