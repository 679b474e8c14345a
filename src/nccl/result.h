/* NCCL's results, and the text that goes with a failure. */
#pragma once

#include "nccl/imports.h"
#include "nccl/newer_calls.h"

/* The longest of shmccl's messages, with the names of two calls in front. */
#define CAUSE_BYTES 2304

/*
 * Keeps the cause for ncclGetLastError, and returns `result`. It prints the cause too, unless SHMCCL_LOG is
 * off or shmccl has logged it.
 */
ncclResult_t result_fail(const char *name, ncclResult_t result, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

bool result_is_log_off(void);

/* Loads libshmccl if that is still to be done, and reports it if it cannot. */
ncclResult_t result_of_loading(const char *name);

/* Says that this thread's last error is the failure of a communicator, which shmccl logs itself. */
void result_note_logged(void);

/* How often a call has returned such a failure to the program. */
unsigned result_count_failures(void);

ncclResult_t result_of(shmccl_status status);

/* Both pass on the outcome of a call that this thread has just made, and report it if it is a failure. */
ncclResult_t result_from_shmccl(const char *name, shmccl_status status);
ncclResult_t result_from_cuda(const char *name, cudaError_t error);

#define NCCL_TRY(call)                 \
    do {                               \
        ncclResult_t result_ = (call); \
        if (result_ != ncclSuccess)    \
            return result_;            \
    } while (0)

#define REFUSE_NULL(name, argument)                                          \
    do {                                                                     \
        if (!(argument)) {                                                   \
            result_fail(name, ncclInvalidArgument, "%s is NULL", #argument); \
            return ncclInvalidArgument;                                      \
        }                                                                    \
    } while (0)
