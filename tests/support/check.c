#include "support/check.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct check_failures *failures;
static _Thread_local int own_rank;

void check_report_to(struct check_failures *shared)
{
    failures = shared;
}

void check_set_rank(int index)
{
    own_rank = index;
}

void check_fail(const char *file, int line, const char *format, ...)
{
    char message[2560];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    snprintf(failures->messages[own_rank], sizeof failures->messages[own_rank], "%s:%d: %s", basename(file),
             line, message);
    failures->has_any = true;
    _exit(EXIT_FAILURE);
}

void check_status(const char *file, int line, const char *call, shmccl_status status, shmccl_status expected,
                  const char *words)
{
    if (status != expected)
        check_fail(file, line, "%s gave %s, not %s: %s", call, shmccl_status_name(status),
                   shmccl_status_name(expected), status == SHMCCL_OK ? "no error" : shmccl_last_error());
    if (words && !strstr(shmccl_last_error(), words))
        check_fail(file, line, "the error of %s does not say \"%s\": %s", call, words, shmccl_last_error());
}

const char *format_into(char *buffer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(buffer, FORMAT_BYTES, format, arguments);
    va_end(arguments);
    return buffer;
}
