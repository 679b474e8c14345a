/*
 * Each unfinished task of a list is either ready, or parked on one earlier task that it must wait for. A pass
 * visits only the ready ones, in the order of the list, so its cost does not grow with the parked ones.
 */
#include "base/task.h"

#include "base/hash.h"

#include <string.h>

/* Queues beyond this many share their counts of places, and are only kept less exactly abreast. */
#define COUNTED_QUEUES 64

/* The lowest place of a queue's tasks that can run. Queue 0 stands for none. */
struct front {
    int queue;
    size_t place;
};

struct run {
    TAILQ_HEAD(task_list, task) ready;
    struct table by_executor; /* both tables have the unfinished tasks */
    struct table by_stream;
    struct front fronts[2]; /* of the two queues that are furthest behind */
    shmccl_status status;
    char message[ERROR_TEXT_BYTES];
};

/* ---- The order of tasks ---- */

static struct task *find_predecessor(struct run *run, struct task *task)
{
    struct task *earlier = TABLE_OLDER(&run->by_executor, task, struct task, by_executor);
    if (earlier || !task->follows)
        return earlier;
    earlier = task;
    do
        earlier = TABLE_OLDER(&run->by_stream, earlier, struct task, by_stream);
    while (earlier && !task->follows(task, earlier));
    return earlier;
}

/* Returns false if the task has nothing to wait for. */
static bool park(struct run *run, struct task *task)
{
    struct task *predecessor = find_predecessor(run, task);
    if (!predecessor)
        return false;
    task->next_waiter = predecessor->first_waiter;
    predecessor->first_waiter = task;
    return true;
}

static void admit_all(struct run *run, struct task *tasks)
{
    size_t places[COUNTED_QUEUES] = {0};
    size_t index = 0;
    for (struct task *task = tasks; task; task = task->next) {
        task->index = index++;
        task->place = task->queue ? places[task->queue % COUNTED_QUEUES]++ : 0;
        table_add(&run->by_executor, &task->by_executor, (uintptr_t)task->executor);
        if (task->follows)
            table_add(&run->by_stream, &task->by_stream,
                      hash_word(hash_word(0, task->queue), (uintptr_t)task->stream));
        if (!park(run, task))
            TAILQ_INSERT_TAIL(&run->ready, task, ready_link);
    }
}

/* ---- Keeping the GPUs abreast ---- */

static bool is_behind(const struct task *task, struct front front)
{
    return !front.queue || task->place < front.place;
}

static void note_can_run(struct run *run, const struct task *task)
{
    struct front *fronts = run->fronts;
    if (!task->queue)
        return;
    if (is_behind(task, fronts[0])) {
        fronts[1] = fronts[0].queue == task->queue ? fronts[1] : fronts[0];
        fronts[0] = (struct front){task->queue, task->place};
    } else if (fronts[0].queue != task->queue && is_behind(task, fronts[1])) {
        fronts[1] = (struct front){task->queue, task->place};
    }
}

/* Whether another GPU has had an earlier task that could run during this pass, and so must go first. */
static bool is_ahead(const struct run *run, const struct task *task)
{
    struct front other = run->fronts[run->fronts[0].queue == task->queue];
    return task->queue && other.queue && other.place < task->place;
}

/* ---- Running ---- */

/* Its place is usually right behind the task that has ended, or else near the end. */
static void make_ready(struct run *run, struct task *task, struct task *ended)
{
    struct task *next = TAILQ_NEXT(ended, ready_link);
    struct task *before = next && next->index < task->index ? TAILQ_LAST(&run->ready, task_list) : ended;
    while (before->index > task->index)
        before = TAILQ_PREV(before, task_list, ready_link);
    TAILQ_INSERT_AFTER(&run->ready, before, task, ready_link);
    note_can_run(run, task);
}

static void conclude(struct run *run, struct task *task)
{
    task->has_ended = true;
    if (task->status != SHMCCL_OK && run->status == SHMCCL_OK) {
        run->status = task->status;
        memcpy(run->message, shmccl_last_error(), strlen(shmccl_last_error()) + 1);
    }
    table_remove(&run->by_executor, &task->by_executor);
    if (task->follows)
        table_remove(&run->by_stream, &task->by_stream);
    for (struct task *waiter = task->first_waiter, *next; waiter; waiter = next) {
        next = waiter->next_waiter;
        if (!park(run, waiter))
            make_ready(run, waiter, task);
    }
}

/* Advances each ready task once. Returns how many are blocked, or 0 if any made progress. */
static int take_turns(struct run *run, struct awaited *awaited)
{
    int blocked = 0;
    bool has_moved = false;
    run->fronts[0].queue = run->fronts[1].queue = 0;
    for (const struct task *task = TAILQ_FIRST(&run->ready); task; task = TAILQ_NEXT(task, ready_link))
        if (!task->is_blocked)
            note_can_run(run, task);
    for (struct task *task = TAILQ_FIRST(&run->ready), *next; task; task = next) {
        enum task_state state = is_ahead(run, task) ? TASK_MOVED : task->advance(task);
        task->is_blocked = state == TASK_BLOCKED;
        has_moved |= !task->is_blocked;
        if (state == TASK_ENDED)
            conclude(run, task);
        else if (state == TASK_MOVED)
            note_can_run(run, task);
        else if (blocked++ == 0)
            *awaited = task->awaited;
        next = TAILQ_NEXT(task, ready_link);
        if (task->has_ended)
            TAILQ_REMOVE(&run->ready, task, ready_link);
    }
    return has_moved ? 0 : blocked;
}

shmccl_status task_run_all(struct task *tasks)
{
    struct run run = {.ready = TAILQ_HEAD_INITIALIZER(run.ready)};
    struct patience patience = {0};
    admit_all(&run, tasks);
    while (!TAILQ_EMPTY(&run.ready)) {
        struct awaited awaited;
        int blocked = take_turns(&run, &awaited);
        /* A thread can sleep on only one bell, so with several blocked tasks it polls. */
        if (blocked > 1)
            awaited.bell = NULL;
        if (blocked > 0)
            wait_a_while(&awaited, &patience);
        else
            patience.since = 0;
    }
    return run.status == SHMCCL_OK ? SHMCCL_OK : error_set(run.status, "%s", run.message);
}
