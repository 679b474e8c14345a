/* The parameter of the kernels in compiled.cu. */
#pragma once

#include <stdint.h>

enum {
    TABLE_SIZE = 500
};

typedef struct {
    void *input, *output;
    uint32_t count;
    int32_t table[TABLE_SIZE];
} kernel_job;
