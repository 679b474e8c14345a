/* What the libFuzzer targets share. scripts/verify builds and runs them. */
#pragma once

#include <shmccl/shmccl.h>

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define REQUIRE(condition)                                                                    \
    do {                                                                                      \
        if (!(condition)) {                                                                   \
            fprintf(stderr, "broken: %s; last error: %s\n", #condition, shmccl_last_error()); \
            abort();                                                                          \
        }                                                                                     \
    } while (0)

/* The input up to its first NUL, in a block of just that size. */
static inline char *text_of(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    REQUIRE(text);
    return text;
}
