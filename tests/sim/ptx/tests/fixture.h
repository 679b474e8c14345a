/* Runs PTX snippets against a small device memory and a small host memory. Criterion runs each test in its
 * own process, so each has a fresh fixture. */
#pragma once

#include <criterion/criterion.h>
#include <glib.h>

#include "ptx.h"

enum {
    FIXTURE_WORDS = 1 << 21
};
#define DEVICE_ADDRESS UINT64_C(0x700000000000)
#define HOST_ADDRESS UINT64_C(0x710000000000)
#define IMAGE_ADDRESS UINT64_C(0x720000000000)

typedef struct {
    _Alignas(64) uint32_t device[FIXTURE_WORDS], host[FIXTURE_WORDS], image[1024];
    uint32_t host_flags; /* PTX_MEMORY_HOST unless a test changes them */
    uint32_t host_bytes; /* all of `host`, unless a test changes it */
    ptx_launch launch;   /* for the next grids; fixture_start fills in the sizes and the memory */
    ptx_fault fault;
} test_fixture;

extern test_fixture fixture;

/* The fixture keeps the module. Fails the test if the text is refused. */
ptx_module *fixture_load(const char *text);

/* Wraps a body in an entry named "piece". The body can use the registers %p<8>, %h<8>, %r<16> and %rd<8>.
 * %device and %host hold the memories' addresses, %thread and %block its indices, and %mine the address of
 * this thread's word of device memory. The body starts on line 5. */
ptx_kernel *fixture_kernel(const char *format, ...) G_GNUC_PRINTF(1, 2);

/* `parameters` may be NULL for a kernel made by fixture_kernel. Fails the test if the kernel is refused. */
ptx_grid *fixture_start(ptx_kernel *kernel, uint32_t blocks, uint32_t threads, const void *parameters);
/* Runs until the grid ends, faults or polls. */
ptx_run_result fixture_advance(ptx_grid *grid);
/* Runs until the grid ends or faults, and frees it. Returns the kind of fault. */
ptx_fault_kind fixture_finish(ptx_grid *grid);
/* Runs a body to its end, and fails the test on a fault. */
void fixture_run(uint32_t blocks, uint32_t threads, const char *body);
