#include "base/task.h"

#include <string.h>

struct outcome {
    shmccl_status status;
    char message[ERROR_TEXT_BYTES];
};

static bool is_next_in_line(const struct task *tasks, struct task *task)
{
    if (task->predecessor && !task->predecessor->has_ended)
        return false;
    task->predecessor = NULL;
    for (; tasks != task; tasks = tasks->next)
        if (!tasks->has_ended &&
            (tasks->executor == task->executor || (task->follows && task->follows(task, tasks))))
            task->predecessor = tasks;
    return !task->predecessor;
}

static void number_places(struct task *tasks)
{
    for (struct task *task = tasks; task; task = task->next)
        for (const struct task *earlier = tasks; earlier != task && task->queue; earlier = earlier->next)
            task->place += earlier->queue == task->queue;
}

/* Whether another GPU has an earlier task that could run now, and so must go first. */
static bool is_ahead(const struct task *tasks, const struct task *task)
{
    for (const struct task *other = tasks; other && task->queue; other = other->next)
        if (other->queue && other->queue != task->queue && other->place < task->place && !other->has_ended &&
            !other->is_waiting)
            return true;
    return false;
}

/* Advances each task once. Returns how many are blocked, or 0 if any made progress. */
static int take_turns(struct task *tasks, struct outcome *outcome, struct awaited *awaited)
{
    int blocked = 0;
    bool has_moved = false;
    for (struct task *task = tasks; task; task = task->next) {
        task->is_waiting = !task->has_ended && !is_next_in_line(tasks, task);
        if (task->has_ended || task->is_waiting)
            continue;
        enum task_state state = is_ahead(tasks, task) ? TASK_MOVED : task->advance(task);
        task->is_waiting = state == TASK_BLOCKED;
        task->has_ended = state == TASK_ENDED;
        if (task->has_ended && task->status != SHMCCL_OK && outcome->status == SHMCCL_OK) {
            outcome->status = task->status;
            memcpy(outcome->message, shmccl_last_error(), strlen(shmccl_last_error()) + 1);
        }
        if (state != TASK_BLOCKED)
            has_moved = true;
        else if (blocked++ == 0)
            *awaited = task->awaited;
    }
    return has_moved ? 0 : blocked;
}

shmccl_status task_run_all(struct task *tasks)
{
    struct outcome outcome = {.status = SHMCCL_OK};
    struct patience patience = {0};
    number_places(tasks);
    while (tasks) {
        struct awaited awaited;
        int blocked = take_turns(tasks, &outcome, &awaited);
        /* A thread can sleep on only one bell, so with several blocked tasks it polls. */
        if (blocked > 1)
            awaited.bell = NULL;
        if (blocked > 0)
            wait_a_while(&awaited, &patience);
        else
            patience.since = 0;
        while (tasks && tasks->has_ended)
            tasks = tasks->next;
    }
    return outcome.status == SHMCCL_OK ? SHMCCL_OK : error_set(outcome.status, "%s", outcome.message);
}
