#include "fail.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define MESSAGE_BYTES 4096

void fail(const char *format, ...)
{
    char message[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fprintf(stderr, "train_mnist: %s\n", message);
    exit(EXIT_FAILURE);
}

void check(shmccl_status status)
{
    if (status != SHMCCL_OK)
        fail("%s", shmccl_last_error());
}

void *allocate(size_t bytes)
{
    void *memory = calloc(bytes ? bytes : 1, 1);
    if (!memory)
        fail("there is no room for %zu bytes", bytes);
    return memory;
}

const char *problem(const char *format, ...)
{
    static char message[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    return message;
}
