/*
 * Sends and receives on host buffers, independent of the collectives. Any thread may call these functions.
 *
 * Only the doorbells take memory from the start; a connection's pipes are allocated by its first message. A
 * thread that waits makes progress itself. A progress thread moves the requests that nobody waits for.
 */
#pragma once

#include "base/task.h"
#include "host/sendrecv/connection.h"

struct host_sendrecv {
    struct team *team;
    struct extent extent;
    size_t pipe_bytes;
    char *doorbells;
    struct watcher watcher;

    pthread_mutex_t lock; /* for creating a connection or the progress thread */
    struct connection *_Atomic connections[SHMCCL_MAX_RANKS];

    pthread_t thread;
    atomic_bool has_thread;
    _Atomic uint32_t should_stop;
    _Atomic uint64_t background_peers;
    _Atomic uint64_t requests_posted;
    struct bell idle_bell;
};

/* Collective. `sendrecv` starts out zeroed; after a failure it must still be closed. */
shmccl_status host_sendrecv_open(struct team *team, struct host_sendrecv *sendrecv);
/* Requests that are under way end with an error. */
void host_sendrecv_close(struct host_sendrecv *sendrecv);

/* For the profiler. */
void host_sendrecv_sample(const struct host_sendrecv *sendrecv, struct sample *sample);

/* Transfers that one thread starts together, in the order of their list. It starts out zeroed. */
struct batch {
    struct transfer *first;
    struct transfer *last;
    _Atomic size_t remaining;
    uint64_t peers;
};

void batch_add(struct batch *batch, struct transfer *transfer);

/*
 * Makes the task that posts the batch, and ends when its blocking transfers have. Requests leave the list
 * when they are posted. Any number of these tasks may run at a time.
 */
void sendrecv_prepare(struct host_sendrecv *sendrecv, struct batch *batch, struct task *task);

/* For a posted request: make progress once, or until it has ended. */
void sendrecv_poll(struct host_sendrecv *sendrecv, struct transfer *request);
void sendrecv_wait(struct host_sendrecv *sendrecv, struct transfer *request);

/* Runs a receive with the other rank that sent first under its tag, and makes that rank its peer. */
shmccl_status sendrecv_receive_any(struct host_sendrecv *sendrecv, struct transfer *receive);
