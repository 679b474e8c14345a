/* The state that gpusim and all processes of one run share: a small mapped file that GPUSIM_RUN names. */
#pragma once

#include "common/box.h"

#include <stdatomic.h>

#define RUN_VARIABLE "GPUSIM_RUN"
#define TRACE_VARIABLE "GPUSIM_TRACE"
#define PTX_VARIABLE "GPUSIM_PTX"

/* clang-format off */
#define RUN_COUNTERS(X) \
    X(bytes_up) X(bytes_down) X(bytes_polled) X(peer_bytes_written) X(peer_bytes_read) \
    X(launches) X(most_blocks) X(copies) X(stream_operations) X(runtime_calls) \
    X(captured_nodes) X(system_fences) X(link_trips)
/* clang-format on */

typedef struct {
#define DECLARE_COUNTER(name) _Atomic uint64_t name;
    RUN_COUNTERS(DECLARE_COUNTER)
#undef DECLARE_COUNTER
    _Atomic uint64_t time_slice; /* which process has the GPU, and until when */
} run_gpu;

/* A call of cudaHostRegister on some pages of a file. */
typedef struct {
    _Atomic uint64_t device, inode, first_page, last_page;
    _Atomic int64_t lasts_until;
} run_registration;

enum {
    RUN_REMEMBERED = 64 /* the latest processes and registrations; each list is a ring */
};

typedef struct {
    box box;
    _Atomic uint32_t processes; /* how many have initialised CUDA */
    _Atomic int pids[RUN_REMEMBERED];
    _Atomic uint32_t registration_count;
    run_registration registrations[RUN_REMEMBERED];
    _Atomic uint32_t violations;
    _Atomic uint32_t bell, sleepers; /* a futex: idle engines sleep on it, and any progress increments it */
    run_gpu gpus[BOX_MAX_GPUS];
} run_state;
