/*
 * What happens to a rank's streams when its communicator fails (SHMCCL_ON_FAILURE).
 *
 * In both modes the monitor ends every wait of the library. `drain` does no more. `stop` holds the stream at
 * the end of each failed call, until the program aborts or destroys the communicator:
 *  - A call that was enqueued, or is replayed from a graph, ends in a kernel that reads STREAM_STOP. That
 * kernel spins. On a card whose watchdog would kill it, a stream wait behind it takes its place.
 *  - A call that fails on the host is followed by a host function, which works on every route.
 * A process that leaves a stream held for ten seconds, or exits with status 0 meanwhile, ends with status 1.
 * A rank none of whose stream calls has failed is left alone.
 */
#pragma once

#include "base/task.h"
#include "cuda/runtime/context.h"

struct hold {
    const struct gpu_context *context;
    _Atomic uintptr_t id; /* 0 unless the communicator is attached and its mode is `stop` */
    LIST_ENTRY(hold) link;
    atomic_bool is_seen_on_host; /* the host knows of a failed call; a kernel sets STREAM_HELD instead */
    _Atomic double since;        /* when the monitor first saw a stream held; else 0 */
};

/* At the end of an attach. Closing is safe without it. */
void hold_open(struct hold *hold);
void hold_close(struct hold *hold);

/* Whether a call that fails now holds its stream. */
bool hold_is_in_force(const struct hold *hold);

/* Holds the stream if the communicator has failed. A `task` that a group dropped fails it; may be NULL. */
void hold_stream(struct hold *hold, cudaStream_t stream, const struct task *task);

/* See gpu_fail_dependents. */
void hold_fail_dependents(const struct hold *hold);
/* For a wait on unfinished calls: fails the communicator if another one has held the device for a second. */
void hold_fail_if_blocked(const struct hold *hold);

/*
 * Ends the library's waits on this rank's GPU, and the stream waits of all ranks. It must be repeated until
 * the streams are idle, since queued writes may lower the counters again.
 */
void hold_end_waits(const struct hold *hold);

/* For the monitor, once a tick after a failure. It may end the process. */
void hold_watch(struct hold *hold);
