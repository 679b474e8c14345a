/* What every runtime call goes through: the lock, initialisation, sticky and injected errors, counting, and
 * the thread's last error. An entry point is `return CALL(body);`, where the body gives a cudaError_t and
 * is evaluated, with the lock held, only if the call may go ahead. */
#pragma once

#include "runtime/process.h"

#define NAMED_CALL(name, body) (call_enter(name) ? call_leave(body) : call_entry_error())
#define CALL(body) call_note_error(NAMED_CALL(__func__, body))

/* For the macros. */
bool call_enter(const char *name);
cudaError_t call_leave(cudaError_t result);
cudaError_t call_entry_error(void);
cudaError_t call_note_error(cudaError_t result);

/* The body of a call that only returns a value through a pointer. */
#define SET_OUTPUT(output, value) ((output) ? (*(output) = (value), cudaSuccess) : cudaErrorInvalidValue)

/* The name of the call that this thread is in. */
const char *call_name(void);

/* From now on, runtime calls on this thread are violations. */
void call_forbid_on_this_thread(void);

/* The count of calls for the option fail_call. */
uint64_t call_count(void);
void call_restart_count(void);
