#include "base/error.h"

#include "base/default_state.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>

static _Thread_local char last_error[ERROR_TEXT_BYTES];

static void record(const char *format, va_list arguments)
{
    char buffer[ERROR_TEXT_BYTES] = "";
    default_state_format(buffer, sizeof buffer, format, arguments);
    memcpy(last_error, buffer, strlen(buffer) + 1);
}

void error_record(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    record(format, arguments);
    va_end(arguments);
}

void error_record_errno(const char *format, ...)
{
    char scratch[128];
    const char *cause = strerror_r(errno, scratch, sizeof scratch);
    va_list arguments;
    va_start(arguments, format);
    record(format, arguments);
    va_end(arguments);
    error_record("%s: %s", last_error, cause);
}

const char *shmccl_last_error(void)
{
    return last_error;
}

const char *shmccl_status_name(shmccl_status status)
{
    static const char *const names[] = {
        [SHMCCL_OK] = "ok",
        [SHMCCL_ERR_ARGUMENT] = "bad argument",
        [SHMCCL_ERR_MISMATCH] = "ranks disagree",
        [SHMCCL_ERR_PEER_LOST] = "peer lost",
        [SHMCCL_ERR_TIMEOUT] = "timeout",
        [SHMCCL_ERR_ABORTED] = "aborted",
        [SHMCCL_ERR_UNSUPPORTED] = "unsupported",
        [SHMCCL_ERR_SYSTEM] = "system error",
        [SHMCCL_ERR_CUDA] = "CUDA error",
    };
    return (unsigned)status < sizeof names / sizeof *names ? names[status] : "unknown status";
}
