/* Runs collectives on host buffers, on the calling thread. */
#ifndef SHMCCL_HOST_EXECUTOR_H
#define SHMCCL_HOST_EXECUTOR_H

#include "base/task.h"
#include "host/reduce.h"
#include "plan/book.h"
#include "plan/call.h"
#include "shm/watch.h"

enum host_counter {
    HOST_PROGRESS = COUNTER_FINISHED + 1,
    HOST_BELL, /* not a counter: the line of the rank's bell */
    HOST_COUNTER_COUNT
};

struct host {
    struct team *team;
    const struct reducers *reducers;
    struct book book;
    struct capacity capacity;
    struct lane lane;
    char *outboxes;
    struct watch watch;
    struct watcher watcher;
    bool has_released; /* the monitor's own */

    uint64_t sequence;
    struct channel channel;
    uint64_t seen[SHMCCL_MAX_RANKS]; /* each peer's progress when it was last read */

    /* The call in hand. */
    struct walk walk;
    bool is_walking;
    int matched; /* the ranks whose headers have been checked */
    uint64_t balance;
};

/* Collective. `host` is zeroed; after a failure it must still be closed. */
shmccl_status host_open(struct team *team, struct host *host);
void host_close(struct host *host);

/* The task that runs `call`. One runs at a time. */
void host_prepare(struct host *host, struct call *call, struct task *task);

static inline struct bell *host_bell(const struct host *host, int rank)
{
    return (struct bell *)lane_counter(host->lane, rank, HOST_BELL);
}

#endif
