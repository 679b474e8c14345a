/* Resumable work. A task never waits: it says what it waits for, so one thread can drive many ranks. */
#pragma once

#include "base/error.h"
#include "base/table.h"
#include "base/wait.h"

#include <sys/queue.h>

enum task_state {
    TASK_BLOCKED, /* nothing could be done; `awaited` says why */
    TASK_MOVED,   /* something was done, and more remains */
    TASK_ENDED,   /* `status` says how, and a failure is in shmccl_last_error() */
};

struct task {
    enum task_state (*advance)(struct task *task);
    /* Whether it must also wait for this earlier one, which has the same queue and stream. May be NULL. */
    bool (*follows)(const struct task *task, const struct task *earlier);
    /* To be called once it has ended, or will not run. Holds its streams after a failure. May be NULL. */
    void (*hold_streams)(const struct task *task);
    void *executor; /* tasks with the same one run in the order of the list */
    void *work;
    int queue;            /* which GPU it enqueues work for, counted from 1; 0 for none */
    shmccl_stream stream; /* only with `follows` */
    bool has_started;
    bool has_ended;
    shmccl_status status;
    struct awaited awaited;
    struct task *next;

    /* For task_run_all. */
    size_t index;    /* in the list */
    size_t place;    /* how many earlier tasks have the same queue */
    bool is_blocked; /* at its last turn */
    struct table_entry by_executor;
    struct table_entry by_stream;
    TAILQ_ENTRY(task) ready_link;
    struct task *first_waiter; /* the tasks that are parked until this one has ended */
    struct task *next_waiter;
};

static inline enum task_state task_end(struct task *task, shmccl_status status)
{
    task->status = status;
    return TASK_ENDED;
}

/* Runs one task to its end. */
static inline shmccl_status task_run(struct task *task)
{
    struct patience patience = {0};
    for (;;) {
        enum task_state state = task->advance(task);
        if (state == TASK_ENDED)
            return task->status;
        if (state == TASK_MOVED)
            patience.since = 0;
        else
            wait_a_while(&task->awaited, &patience);
    }
}

/*
 * Advances a list of tasks round-robin until all have ended, and reports the first failure. No GPU's queue
 * may run ahead: a full one would block the thread, and only work for the other GPUs could drain it.
 */
shmccl_status task_run_all(struct task *tasks);
