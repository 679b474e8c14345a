/*
 * A queue of jobs, which its own thread runs, or a caller that would otherwise wait for them.
 *
 * All ranks must run their jobs in one order, and whether a job is queued before or after an earlier job's
 * callback gives one is a matter of timing. So a callback has the turn: the queue stands still until it
 * returns, and the jobs that it gives run at once. A callback may in turn be waiting for the queue, which
 * nothing here can see. One that gives no job for PATIENCE_SECONDS therefore loses the turn, and its later
 * jobs are refused, since they have no place that the ranks agree on.
 */
#include "base/clock.h"
#include "base/self.h"
#include "comm/group.h"

#include <stdlib.h>
#include <sys/queue.h>

#define PATIENCE_SECONDS 10
#define MOST_NESTED_CALLBACKS 16

struct job {
    shmccl_job *run;
    shmccl_job *then;
    void *argument;
    bool is_posted; /* on the heap; otherwise on the stack of a thread that waits for has_ended */
    bool has_ended;
    STAILQ_ENTRY(job) link;
};

STAILQ_HEAD(jobs, job);

/* The callback of a queued job, with the callbacks of the jobs that it gives. Only its thread uses it. */
struct turn {
    const shmccl_worker *worker;
    struct turn *outer;
    int depth;
    struct jobs uncalled; /* jobs that have run, and whose callbacks would have nested too deeply */
};

struct shmccl_worker {
    uint64_t process;

    pthread_mutex_t lock;  /* guards the rest */
    pthread_cond_t wanted; /* wakes the worker's thread, unless the caller runs the job itself */
    pthread_cond_t ended;
    pthread_t thread;
    bool has_thread;
    struct jobs jobs;
    const struct turn *turn;
    uint64_t jobs_started;
    bool is_busy;
    bool should_stop;
};

static _Thread_local struct turn *innermost_turn;

static struct turn *find_turn(struct turn *turn, const shmccl_worker *worker)
{
    while (turn && turn->worker != worker)
        turn = turn->outer;
    return turn;
}

/* Calls back and frees a job that has run. Past the limit, the callback that gave it returns first. */
static void call_back(struct turn *turn, struct job *job)
{
    STAILQ_INSERT_TAIL(&turn->uncalled, job, link);
    if (turn->depth == MOST_NESTED_CALLBACKS)
        return;
    turn->depth++;
    while ((job = STAILQ_FIRST(&turn->uncalled))) {
        STAILQ_REMOVE_HEAD(&turn->uncalled, link);
        if (job->then)
            job->then(job->argument);
        free(job);
    }
    turn->depth--;
}

/* ---- The queue. These functions are called with the lock held, and drop it to run or to wait. ---- */

static void wake_waiters(shmccl_worker *worker)
{
    pthread_cond_broadcast(&worker->ended);
    if (!STAILQ_EMPTY(&worker->jobs))
        pthread_cond_signal(&worker->wanted);
}

static void execute(shmccl_worker *worker, struct job *job)
{
    worker->is_busy = true;
    worker->jobs_started++;
    pthread_mutex_unlock(&worker->lock);
    job->run(job->argument);
    pthread_mutex_lock(&worker->lock);
    worker->is_busy = false;
    job->has_ended = true;
    wake_waiters(worker);
}

static void take_turn(shmccl_worker *worker, struct job *job)
{
    struct turn turn = {.worker = worker, .outer = innermost_turn};
    STAILQ_INIT(&turn.uncalled);
    worker->turn = innermost_turn = &turn;
    pthread_mutex_unlock(&worker->lock);
    call_back(&turn, job);
    pthread_mutex_lock(&worker->lock);
    innermost_turn = turn.outer;
    if (worker->turn == &turn)
        worker->turn = NULL;
    wake_waiters(worker);
}

static void run_first(shmccl_worker *worker)
{
    struct job *job = STAILQ_FIRST(&worker->jobs);
    STAILQ_REMOVE_HEAD(&worker->jobs, link);
    execute(worker, job);
    if (job->then)
        take_turn(worker, job);
    else if (job->is_posted)
        free(job);
}

/* It counts single seconds, so that the time in which the whole process was stopped counts as one. */
static void outwait_turn(shmccl_worker *worker, pthread_cond_t *condition)
{
    uint64_t jobs_started = worker->jobs_started;
    for (int second = 0; second < PATIENCE_SECONDS; second++) {
        struct timespec end = clock_timespec(clock_now() + 1);
        for (bool is_over = false; !is_over;) {
            is_over = pthread_cond_clockwait(condition, &worker->lock, CLOCK_MONOTONIC, &end) != 0;
            if (!worker->turn || worker->jobs_started != jobs_started)
                return;
        }
    }
    worker->turn = NULL;
}

static void run_or_wait(shmccl_worker *worker, pthread_cond_t *condition)
{
    if (worker->is_busy || STAILQ_EMPTY(&worker->jobs))
        self_wait(condition, &worker->lock);
    else if (worker->turn)
        outwait_turn(worker, condition);
    else
        run_first(worker);
}

static void run_in_order(shmccl_worker *worker, shmccl_job *run, void *argument)
{
    struct job job = {.run = run, .argument = argument};
    STAILQ_INSERT_TAIL(&worker->jobs, &job, link);
    while (!job.has_ended)
        run_or_wait(worker, &worker->ended);
} /* NOLINT(clang-analyzer-core.StackAddressEscape): an ended job has left the list */

static shmccl_status run_in_turn(shmccl_worker *worker, const struct turn *turn, struct job *job)
{
    if (worker->turn != turn)
        return error_set(SHMCCL_ERR_TIMEOUT,
                         "a callback makes a call after later calls have overtaken it, so the ranks might "
                         "disagree on their order; they wait for a callback for %d s between its calls",
                         PATIENCE_SECONDS);
    execute(worker, job);
    return SHMCCL_OK;
}

static void *work(void *argument)
{
    shmccl_worker *worker = argument;
    pthread_mutex_lock(&worker->lock);
    while (!worker->should_stop || !STAILQ_EMPTY(&worker->jobs))
        run_or_wait(worker, &worker->wanted);
    pthread_mutex_unlock(&worker->lock);
    return NULL;
}

static shmccl_status enqueue(shmccl_worker *worker, struct job *job)
{
    if (!worker->has_thread)
        TRY(self_start_thread("shmccl-worker", work, worker, &worker->thread));
    worker->has_thread = true;
    STAILQ_INSERT_TAIL(&worker->jobs, job, link);
    return SHMCCL_OK;
}

/* ---- The public calls ---- */

shmccl_status shmccl_worker_create(shmccl_worker **worker)
{
    if (!worker)
        return error_set(SHMCCL_ERR_ARGUMENT, "worker_create: worker is NULL");
    shmccl_worker *made = malloc(sizeof *made);
    if (!made)
        return error_system("cannot allocate a worker");
    *made = (shmccl_worker){.process = self_token(),
                            .lock = PTHREAD_MUTEX_INITIALIZER,
                            .wanted = PTHREAD_COND_INITIALIZER,
                            .ended = PTHREAD_COND_INITIALIZER};
    STAILQ_INIT(&made->jobs);
    *worker = made;
    return SHMCCL_OK;
}

/* A call that `waits` may run jobs on this thread, where an open group would only record their calls. */
static shmccl_status check(const shmccl_worker *worker, shmccl_job *run, bool waits, const char *name)
{
    if (!worker || !run)
        return error_set(SHMCCL_ERR_ARGUMENT, "%s: %s is NULL", name, worker ? "run" : "worker");
    if (worker->process != self_token_now)
        return error_set(SHMCCL_ERR_UNSUPPORTED, "%s: worker belongs to the parent of this forked process",
                         name);
    return waits ? group_refuse(name) : SHMCCL_OK;
}

shmccl_status shmccl_worker_run(shmccl_worker *worker, shmccl_job *run, void *argument)
{
    TRY(check(worker, run, true, "worker_run"));
    const struct turn *turn = find_turn(innermost_turn, worker);
    shmccl_status status = SHMCCL_OK;
    pthread_mutex_lock(&worker->lock);
    if (turn)
        status = run_in_turn(worker, turn, &(struct job){.run = run, .argument = argument});
    else
        run_in_order(worker, run, argument);
    pthread_mutex_unlock(&worker->lock);
    return status;
}

shmccl_status shmccl_worker_post(shmccl_worker *worker, shmccl_job *run, shmccl_job *then, void *argument)
{
    struct turn *turn = find_turn(innermost_turn, worker);
    TRY(check(worker, run, turn != NULL, "worker_post"));
    struct job *job = malloc(sizeof *job);
    if (!job)
        return error_system("cannot allocate a job");
    *job = (struct job){.run = run, .then = then, .argument = argument, .is_posted = true};
    pthread_mutex_lock(&worker->lock);
    shmccl_status status = turn ? run_in_turn(worker, turn, job) : enqueue(worker, job);
    pthread_mutex_unlock(&worker->lock);
    if (status != SHMCCL_OK)
        free(job);
    else if (turn)
        call_back(turn, job);
    else
        pthread_cond_signal(&worker->wanted);
    return status;
}

static void do_nothing(void *argument)
{
    (void)argument;
}

shmccl_status shmccl_worker_drain(shmccl_worker *worker)
{
    TRY(check(worker, do_nothing, true, "worker_drain"));
    const struct turn *turn = find_turn(innermost_turn, worker);
    if (turn && find_turn(turn->outer, worker))
        return error_set(SHMCCL_ERR_UNSUPPORTED, "worker_drain: an earlier callback is draining the worker");
    pthread_mutex_lock(&worker->lock);
    if (worker->turn == turn)
        worker->turn = NULL;
    run_in_order(worker, do_nothing, NULL);
    pthread_mutex_unlock(&worker->lock);
    return SHMCCL_OK;
}

void shmccl_worker_destroy(shmccl_worker *worker)
{
    if (!worker || worker->process != self_token_now)
        return;
    pthread_mutex_lock(&worker->lock);
    worker->should_stop = true;
    pthread_cond_signal(&worker->wanted);
    pthread_mutex_unlock(&worker->lock);
    if (worker->has_thread) {
        self_count_asleep(1);
        pthread_join(worker->thread, NULL);
        self_count_asleep(-1);
    }
    free(worker);
}
