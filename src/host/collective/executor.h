/* Runs collectives on host buffers, on the calling thread. */
#pragma once

#include "base/task.h"
#include "host/reduce/reduce.h"
#include "monitor/watch.h"
#include "plan/call.h"
#include "plan/placement.h"
#include "plan/schedule_table.h"

enum host_counter {
    HOST_PROGRESS = COUNTER_FINISHED + 1,
    HOST_BELL, /* not a counter: the line of the rank's bell */
    HOST_COUNTER_COUNT
};

struct host {
    struct team *team;
    int rank; /* the team's, one load nearer */
    int size;
    const struct reduce_table *reduce_table;
    struct schedule_table schedules;
    struct capacity capacity;
    struct capacity broadcast_capacity;
    struct lane lane;
    struct bell *bell; /* this rank's */
    shared_word *finished;
    char *outboxes;
    struct watch watch;
    struct watcher watcher;
    bool has_released; /* the monitor's own */

    uint64_t sequence;
    struct channel channel;
    struct placement_state places;
    uint64_t seen[SHMCCL_MAX_RANKS]; /* each peer's progress when it was last read */

    /* The call in hand. */
    char *headers; /* rank 0's; those of the others follow at this distance */
    size_t header_stride;
    struct walk walk;
    bool is_walking;
    int matched; /* the ranks whose headers have been checked */
    uint64_t checksum;
};

/* Collective. `host` is zeroed; after a failure it must still be closed. `ring` is as schedule_table_build
 * takes it. */
shmccl_status host_open(struct team *team, enum lane_kind kind, const uint8_t *ring, struct host *host);
void host_close(struct host *host);
/* Collective, between calls. Numbers the next call 1 again. */
shmccl_status host_forget_calls(struct host *host);

/* The task that runs `call`. One runs at a time. */
void host_prepare(struct host *host, struct call *call, struct task *task);

/* Runs a tiny call at once. If the peers are on time, that spares it the making of a task. */
shmccl_status host_run_ll(struct host *host, struct call *call);

/*
 * For a caller whose buffers the CPU cannot address, and who therefore makes the moves itself with
 * moves_try. Publishes the header of the task's call, which is not tiny, and begins host->walk. Once the
 * moves are made, the task's own `advance` ends the call.
 */
void host_begin(struct task *task);

/* ---- For the executor's own files ---- */

/* Has the task wait for a counter of `rank`, or ends it if the communicator has failed. */
enum task_state host_block(struct task *task, int rank, const shared_word *counter, uint64_t target);

/* For the call in hand. */
static inline struct header *host_header(const struct host *host, int rank)
{
    return (struct header *)(host->headers + rank * host->header_stride);
}

static inline struct bell *host_bell(const struct host *host, int rank)
{
    return (struct bell *)lane_counter(host->lane, rank, HOST_BELL);
}
