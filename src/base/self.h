/* This process and its helper threads. */
#pragma once

#include <shmccl/shmccl.h>

#include <pthread.h>
#include <stdint.h>

/*
 * Tells this process from every other, which a pid does not do across namespaces. A forked child gets a new
 * one. self_token_now is the same, cheaply, once self_token() has been called here or in an ancestor.
 */
uint64_t self_token(void);
extern uint64_t self_token_now;

/* Guards the library's few process-wide lists. It is held across fork, so a child finds them whole. */
void self_lock(void);
void self_unlock(void);

/* Starts a thread that takes none of the program's signals. `name` has at most 15 characters. */
shmccl_status self_start_thread(const char *name, void *(*run)(void *), void *argument, pthread_t *thread);
