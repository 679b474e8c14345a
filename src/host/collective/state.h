/* The state of the host executor, for the files of this folder and for the staged route. */
#pragma once

#include "base/task.h"
#include "host/collective/bypass.h"
#include "host/reduce/reduce.h"
#include "monitor/watch.h"
#include "plan/call.h"
#include "plan/operands.h"
#include "plan/schedule_table.h"

enum host_counter {
    HOST_PROGRESS = COUNTER_FINISHED + 1,
    HOST_BELL, /* not a counter: the cache line of the rank's bell */
    HOST_COUNTER_COUNT
};

struct host {
    struct team *team;
    int rank; /* copies of the team's, which save a load */
    int size;
    const struct reduce_table *reduce_table;
    struct schedule_table schedules;
    struct lane lane;
    struct bell *bell; /* this rank's */
    shared_word *finished;
    size_t header_stride;
    struct watch watch;
    struct watcher watcher;
    bool has_released; /* only the monitor uses it */

    uint64_t sequence;
    struct channel channel;
    struct memory_map map;
    struct bypass bypass;
    uint64_t seen[SHMCCL_MAX_RANKS]; /* each peer's progress when it was last read */

    /* The current call. */
    char *headers; /* rank 0's; the others follow at header_stride */
    uint64_t kind_word;
    struct walk walk;
    struct locations locations; /* of the current move */
    bool is_resolved;           /* `locations` was filled before that move had to wait */
    bool is_walking;
    int matched; /* the ranks whose headers have been checked */
    uint64_t checksum;
};

/* For the current call. */
static inline struct header *host_header(const struct host *host, int rank)
{
    return (struct header *)(host->headers + rank * host->header_stride);
}

static inline struct bell *host_bell(const struct host *host, int rank)
{
    return (struct bell *)lane_counter(host->lane, rank, HOST_BELL);
}

/* Has the task wait for a counter of `rank`, or ends it if the communicator has failed. */
static inline enum task_state host_block(struct task *task, int rank, const shared_word *counter,
                                         uint64_t target)
{
    struct host *host = task->executor;
    if (team_has_failed(host->team))
        return task_end(task, team_status(host->team));
    monitor_attend(&host->team->monitor);
    task->awaited = (struct awaited){counter, target, host_bell(host, rank), &host->team->control->failure,
                                     .is_crowded = host->team->is_crowded};
    return TASK_BLOCKED;
}
