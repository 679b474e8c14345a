/* This process and its helper threads. */
#pragma once

#include <shmccl/shmccl.h>

#include <pthread.h>
#include <stdint.h>

/*
 * Identifies this process, which a pid does not do across namespaces. A forked child gets a new token.
 * self_token_now is a cheap copy, valid once self_token() has been called here or in an ancestor.
 */
uint64_t self_token(void);
extern uint64_t self_token_now;

/* Guards the library's process-wide lists. It is held across fork, so a child finds them consistent. */
void self_lock(void);
void self_unlock(void);

/* Starts a thread with all signals blocked. `name` has at most 15 characters. */
shmccl_status self_start_thread(const char *name, void *(*run)(void *), void *argument, pthread_t *thread);
