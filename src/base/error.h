/* The calling thread's last error. A message is written once, where the cause is found. */
#pragma once

#include <shmccl/shmccl.h>

#define ERROR_TEXT_BYTES 2048

#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))

/* The arguments may include shmccl_last_error() itself. */
void error_record(const char *format, ...) PRINTF_LIKE(1) __attribute__((cold));
/* Adds ": " and the text of errno. */
void error_record_errno(const char *format, ...) PRINTF_LIKE(1) __attribute__((cold));

/* Record the message and yield the status. As macros, they let compilers see that it is a failure. */
#define error_set(status, ...) (error_record(__VA_ARGS__), (status))
#define error_system(...) (error_record_errno(__VA_ARGS__), SHMCCL_ERR_SYSTEM)

/* Returns from the enclosing function if `call` fails, with its status. */
#define TRY(call)                      \
    do {                               \
        shmccl_status tried_ = (call); \
        if (tried_ != SHMCCL_OK)       \
            return tried_;             \
    } while (0)
