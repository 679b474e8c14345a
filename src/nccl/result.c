#include "nccl/result.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* NCCL has one last error for the process, and watchdog threads read it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char last_cause[CAUSE_BYTES];
static char last_logged[CAUSE_BYTES];
static _Atomic unsigned failure_count;

/* Accepts the same spellings as the library. */
bool result_is_log_off(void)
{
    char word[8];
    const char *level = getenv("SHMCCL_LOG");
    if (!level || sscanf(level, "%7s", word) != 1)
        return false;
    return !strcasecmp(word, "off") || !strcasecmp(word, "false") || !strcasecmp(word, "no") ||
           !strcmp(word, "0");
}

ncclResult_t result_fail(const char *name, ncclResult_t result, const char *format, ...)
{
    char cause[CAUSE_BYTES];
    int length = snprintf(cause, sizeof cause, "%s: ", name);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause + length, sizeof cause - length, format, arguments);
    va_end(arguments);

    pthread_mutex_lock(&lock);
    bool is_new = strcmp(cause, last_cause) != 0 && !(*last_logged && strstr(cause, last_logged));
    memcpy(last_cause, cause, sizeof cause);
    pthread_mutex_unlock(&lock);
    /* Most programs print only ncclGetErrorString, which cannot name a cause. */
    if (is_new && !result_is_log_off())
        fprintf(stderr, "shmccl: %s\n", cause);
    return result;
}

ncclResult_t result_of_loading(const char *name)
{
    const char *failure = imports_load();
    return failure ? result_fail(name, ncclSystemError, "cannot load the rest of shmccl: %s", failure)
                   : ncclSuccess;
}

void result_note_logged(void)
{
    pthread_mutex_lock(&lock);
    failure_count++;
    snprintf(last_logged, sizeof last_logged, "%s", imported.shmccl_last_error());
    pthread_mutex_unlock(&lock);
}

unsigned result_count_failures(void)
{
    return failure_count;
}

ncclResult_t result_of(shmccl_status status)
{
    switch (status) {
    case SHMCCL_OK:
        return ncclSuccess;
    case SHMCCL_ERR_ARGUMENT:
        return ncclInvalidArgument;
    case SHMCCL_ERR_MISMATCH:
    case SHMCCL_ERR_UNSUPPORTED:
        return ncclInvalidUsage;
    case SHMCCL_ERR_PEER_LOST:
    case SHMCCL_ERR_TIMEOUT:
    case SHMCCL_ERR_ABORTED:
        return ncclRemoteError;
    case SHMCCL_ERR_SYSTEM:
        return ncclSystemError;
    case SHMCCL_ERR_CUDA:
        return ncclUnhandledCudaError;
    }
    return ncclInternalError;
}

ncclResult_t result_from_shmccl(const char *name, shmccl_status status)
{
    if (status == SHMCCL_OK)
        return ncclSuccess;
    /* The others may be refusals, which leave the communicator as it was. */
    if (status != SHMCCL_ERR_ARGUMENT && status != SHMCCL_ERR_UNSUPPORTED && status != SHMCCL_ERR_SYSTEM)
        result_note_logged();
    return result_fail(name, result_of(status), "%s", imported.shmccl_last_error());
}

ncclResult_t result_from_cuda(const char *name, cudaError_t error)
{
    if (error == cudaSuccess)
        return ncclSuccess;
    imported.cudaGetLastError(); /* or the caller would find it later, and take it for its own */
    return result_fail(name, ncclUnhandledCudaError, "CUDA says: %s", imported.cudaGetErrorString(error));
}

ncclResult_t ncclGetVersion(int *version)
{
    REFUSE_NULL(__func__, version);
    *version = LIBRARY_VERSION_CODE;
    return ncclSuccess;
}

/* A program can tell this library from NVIDIA's by looking this symbol up. */
const bool ncclIsShmccl = true;

const char *ncclGetErrorString(ncclResult_t result)
{
    static const char *const texts[ncclNumResults] = {
        [ncclSuccess] = "no error",
        [ncclUnhandledCudaError] = "a CUDA call failed",
        [ncclSystemError] = "a system call failed, or memory ran out",
        [ncclInternalError] = "internal error",
        [ncclInvalidArgument] = "invalid argument",
        [ncclInvalidUsage] = "invalid usage",
        [ncclRemoteError] = "another rank died, left, aborted or never came",
        [ncclInProgress] = "in progress",
    };
    return (unsigned)result < ncclNumResults ? texts[result] : "unknown result";
}

const char *ncclGetLastError(ncclComm_t comm)
{
    static _Thread_local char copy[CAUSE_BYTES];
    (void)comm;
    pthread_mutex_lock(&lock);
    memcpy(copy, last_cause, sizeof copy);
    pthread_mutex_unlock(&lock);
    return copy;
}
