/* A loaded module: where the text of each function is, and the layout of its variables. */
#pragma once

#include <pthread.h>

#include "program.h"
#include "reader.h"

typedef struct {
    ptx_token name;
    ptx_space space; /* global, which includes constants, or shared */
    uint64_t offset; /* in the image */
    uint64_t bytes;  /* 0 for dynamic shared memory */
    uint32_t alignment;
} ptx_variable;

/* An entry or a device function. Only entries are decoded: calls are inlined. */
struct ptx_kernel {
    ptx_token name;
    ptx_module *module;
    const char *header; /* the text after .entry or .func */
    bool is_entry;

    char *terminated_name;
    GArray *parameters;  /* of ptx_parameter */
    ptx_program program; /* without code until the kernel is decoded */
    ptx_kernel_info info;
};

struct ptx_module {
    char *text;
    uint32_t version, target;
    GHashTable *functions; /* of ptx_kernel, for those with a body */
    GHashTable *variables; /* of ptx_variable */
    GArray *initial_values;
    uint64_t image_size;
    pthread_mutex_t decoding;
};

/* Fills in the kernel's program and info. If it is refused, leaves them empty and returns false. */
bool ptx_decode_kernel(ptx_kernel *kernel, ptx_fault *fault);
void ptx_discard_decoding(ptx_kernel *kernel);
