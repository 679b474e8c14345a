/* The trainer's error handling. */
#pragma once

#include <shmccl/shmccl.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Prints the message and exits with status 1. The other ranks notice, and fail in their next call. */
void fail(const char *format, ...) __attribute__((format(printf, 1, 2), noreturn));
/* Fails with the library's own message unless the status is SHMCCL_OK. */
void check(shmccl_status status);
/* Zeroed host memory, or a failure. */
void *allocate(size_t bytes);

/* Formats the error text that a task on the primary returns. It is valid until the next call. */
const char *problem(const char *format, ...) __attribute__((format(printf, 1, 2), returns_nonnull));

#ifdef __cplusplus
}
#endif
