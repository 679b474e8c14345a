/* Assertions for use inside a rank, where Criterion's do not work. A failed one ends the process. */
#pragma once

#include <shmccl/shmccl.h>

#include <stdatomic.h>
#include <stdbool.h>

#define CHECK(condition, ...) ((condition) ? (void)0 : check_fail(__FILE__, __LINE__, __VA_ARGS__))
#define CHECK_OK(call) check_status(__FILE__, __LINE__, #call, call, SHMCCL_OK, NULL)
/* The call fails with this status, and shmccl_last_error() contains these words. */
#define CHECK_ERROR(call, expected, words) check_status(__FILE__, __LINE__, #call, call, expected, words)

/* A formatted text that lasts until the end of the block. */
#define FORMAT(...) format_into((char[FORMAT_BYTES]){0}, __VA_ARGS__)
#define FORMAT_BYTES 512
const char *format_into(char *buffer, const char *format, ...) __attribute__((format(printf, 2, 3)));

_Noreturn void check_fail(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void check_status(const char *file, int line, const char *call, shmccl_status status, shmccl_status expected,
                  const char *words);

/* Where failed checks leave their messages, in memory that the test shares with its ranks. */
struct check_failures {
    atomic_bool has_any;
    char messages[SHMCCL_MAX_RANKS][3072];
};

/* The test calls this before it starts ranks. */
void check_report_to(struct check_failures *shared);

/* Sets the rank that the calling thread's failures are reported for. The default is rank 0. */
void check_set_rank(int index);
