/*
 * What happens to a rank's streams when its communicator fails (SHMCCL_ON_FAILURE).
 *
 * In both modes the monitor ends every wait of the library. To drain is to do no more. To stop is to hold the
 * stream at the end of each failed call, until the program aborts or destroys the communicator:
 *  - A call that was enqueued, or is replayed from a graph, ends in a kernel that looks at STREAM_STOP. That
 *    kernel spins. On a card whose watchdog would kill it, a stream wait behind it takes its place.
 *  - A call that fails on the host is followed by a host function, which works on every route.
 * A process that leaves a stream held for ten seconds, or exits with status 0 meanwhile, ends with status 1.
 * A rank none of whose stream calls has failed is left alone.
 */
#pragma once

#include "base/task.h"

#include <cuda_runtime_api.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct gpu;

struct hold {
    _Atomic uintptr_t id; /* 0 unless the communicator is attached and stops */
    struct gpu *next;
    atomic_bool is_seen_on_host; /* the host knows of a failed call; a kernel sets STREAM_HELD instead */
    _Atomic double since;        /* when the monitor first saw a stream held; else 0 */
};

/* At the end of an attach. Closing takes one that was not opened too. */
void hold_open(struct gpu *gpu);
void hold_close(struct gpu *gpu);

/* Whether a call that fails now holds its stream. */
bool hold_is_in_force(const struct gpu *gpu);

/* For a wait on unfinished calls: fails the communicator if another one has held the device for a second. */
void hold_fail_if_blocked(struct gpu *gpu);

/* A task's `hold_streams` for one stream. A task that was dropped with a status fails the communicator first.
 */
void hold_stream_of_task(struct gpu *gpu, const struct task *task, cudaStream_t stream);

/*
 * Ends the library's waits on this rank's GPU, and the stream waits of all ranks. It is to be repeated until
 * the streams are idle, since queued writes may lower the counters again.
 */
void hold_end_waits(struct gpu *gpu);

/* For the monitor, once a tick after a failure. It may end the process. */
void hold_watch(struct gpu *gpu);
