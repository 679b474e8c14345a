/* Tasks that only note their turns, in lists that no simulated GPU could run in time. */
#include "base/hash.h"
#include "base/task.h"

#include <criterion/criterion.h>
#include <stdlib.h>

#define GPUS 3
#define EXECUTORS_A_GPU 4
#define STREAMS 2
#define TASKS 600000

TestSuite(tasks, .timeout = 120);

/* For each executor, stream and GPU, the last task that has ended; and for each GPU, how many have. */
static struct task *last_of_executor[GPUS][EXECUTORS_A_GPU];
static struct task *last_of_stream[GPUS][STREAMS];
static struct task *last_of_gpu[GPUS];
static int ended[GPUS];
static uint64_t most_turns;

static void note_end(struct task **last, struct task *task)
{
    if (*last > task)
        cr_assert_fail("task %zu ended before task %zu", (*last)->index, task->index);
    *last = task;
}

static enum task_state take_turn(struct task *task)
{
    int gpu = task->queue - 1;
    if (ended[gpu] > ended[(gpu + 1) % GPUS] + 2 * EXECUTORS_A_GPU)
        cr_assert_fail("GPU %d has run ahead", gpu);
    if (most_turns > 1 && ++task->awaited.target <= task->index % most_turns)
        return TASK_MOVED;
    note_end(task->executor, task);
    note_end((void *)task->stream, task);
    if (most_turns == 1)
        note_end(&last_of_gpu[gpu], task);
    ended[gpu]++;
    return task_end(task, SHMCCL_OK);
}

static bool always(const struct task *task, const struct task *earlier)
{
    return task->stream == earlier->stream;
}

/* All of one GPU's tasks come before any of the next one's. */
static void run_random_tasks(void)
{
    struct task *tasks = calloc(TASKS, sizeof *tasks);
    cr_assert(tasks);
    for (int index = 0; index < TASKS; index++) {
        int gpu = index / (TASKS / GPUS);
        uint64_t random = hash_word(0, index);
        tasks[index] = (struct task){take_turn,
                                     always,
                                     .executor = (void *)&last_of_executor[gpu][random % EXECUTORS_A_GPU],
                                     .queue = gpu + 1,
                                     .stream = (void *)&last_of_stream[gpu][(random >> 32) % STREAMS],
                                     .next = index + 1 < TASKS ? &tasks[index + 1] : NULL};
    }
    cr_assert_eq(task_run_all(tasks), SHMCCL_OK);
    for (int gpu = 0; gpu < GPUS; gpu++)
        cr_assert_eq(ended[gpu], TASKS / GPUS);
    free(tasks);
}

Test(tasks, of_one_turn_reach_each_gpu_in_the_order_of_the_list)
{
    most_turns = 1;
    run_random_tasks();
}

Test(tasks, of_several_turns_keep_the_order_of_their_executors_and_streams)
{
    most_turns = 4;
    run_random_tasks();
}
