/*
 * A rank's monitor thread. It holds the rank's liveness mutex and advances its heartbeat. It also times the
 * rank's waits, so that they need no clock and end even while the caller is in a CUDA call. It never calls
 * CUDA itself.
 */
#pragma once

#include "monitor/control_block.h"

#include <semaphore.h>

#define MONITOR_TICK_SECONDS 0.02

/* Both functions run on the monitor thread, once a tick. */
struct watcher {
    void (*inspect)(void *subject); /* until the communicator fails: may fail it */
    void (*release)(void *subject); /* from then on: ends waits */
    void *subject;
    struct watcher *next;
};

struct monitor {
    struct control_block *control;
    struct rank_state *rank_state;
    pthread_t thread;
    sem_t registered;
    pthread_mutex_t lock;
    struct watcher *watchers;
    bool is_running;
    atomic_bool should_stop;
};

/* Returns once the rank's presence is PRESENCE_HERE. */
shmccl_status monitor_start(struct monitor *monitor, struct control_block *control, int rank);
/* For a running monitor. The rank's presence becomes PRESENCE_LEFT. */
void monitor_stop(struct monitor *monitor);

void monitor_add(struct monitor *monitor, struct watcher *watcher);
void monitor_remove(struct monitor *monitor, struct watcher *watcher); /* it need not have been added */
