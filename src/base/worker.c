#include "base/error.h"
#include "base/self.h"

#include <stdbool.h>
#include <stdlib.h>
#include <sys/queue.h>

struct job {
    shmccl_job *run;
    shmccl_job *then;
    void *argument;
    bool is_posted; /* on the heap; otherwise on the stack of a thread that waits for has_ended */
    bool has_ended;
    STAILQ_ENTRY(job) link;
};

struct shmccl_worker {
    uint64_t process;
    pthread_t thread;

    pthread_mutex_t lock;  /* guards the rest */
    pthread_cond_t wanted; /* wakes the worker's thread, unless the caller runs the job itself */
    pthread_cond_t ended;
    STAILQ_HEAD(, job) jobs;
    bool is_busy;
    bool should_stop;
};

/* While this thread runs a job's `then` callback: that job's worker. */
static _Thread_local const shmccl_worker *calling_back;

static bool can_start(const shmccl_worker *worker)
{
    return !worker->is_busy && !STAILQ_EMPTY(&worker->jobs);
}

static void call_back(const shmccl_worker *worker, shmccl_job *then, void *argument)
{
    const shmccl_worker *outer = calling_back;
    calling_back = worker;
    if (then)
        then(argument);
    calling_back = outer;
}

/* Called with the lock held. It drops the lock while the job runs. */
static void run_first(shmccl_worker *worker)
{
    struct job *job = STAILQ_FIRST(&worker->jobs);
    STAILQ_REMOVE_HEAD(&worker->jobs, link);
    worker->is_busy = true;
    pthread_mutex_unlock(&worker->lock);
    job->run(job->argument);
    pthread_mutex_lock(&worker->lock);
    worker->is_busy = false;
    job->has_ended = true;
    pthread_cond_broadcast(&worker->ended);
    if (can_start(worker))
        pthread_cond_signal(&worker->wanted);
    if (!job->is_posted)
        return;
    pthread_mutex_unlock(&worker->lock);
    call_back(worker, job->then, job->argument);
    free(job);
    pthread_mutex_lock(&worker->lock);
}

static void *work(void *argument)
{
    shmccl_worker *worker = argument;
    pthread_mutex_lock(&worker->lock);
    while (!worker->should_stop || !STAILQ_EMPTY(&worker->jobs)) {
        if (can_start(worker))
            run_first(worker);
        else
            pthread_cond_wait(&worker->wanted, &worker->lock);
    }
    pthread_mutex_unlock(&worker->lock);
    return NULL;
}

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
    shmccl_status status = self_start_thread("shmccl-worker", work, made, &made->thread);
    if (status == SHMCCL_OK)
        *worker = made;
    else
        free(made);
    return status;
}

static shmccl_status check(const shmccl_worker *worker, shmccl_job *run, const char *name)
{
    if (!worker || !run)
        return error_set(SHMCCL_ERR_ARGUMENT, "%s: %s is NULL", name, worker ? "run" : "worker");
    if (worker->process != self_token_now)
        return error_set(SHMCCL_ERR_UNSUPPORTED, "%s: worker belongs to the parent of this forked process",
                         name);
    return SHMCCL_OK;
}

shmccl_status shmccl_worker_run(shmccl_worker *worker, shmccl_job *run, void *argument)
{
    TRY(check(worker, run, "worker_run"));
    struct job job = {.run = run, .argument = argument};
    pthread_mutex_lock(&worker->lock);
    STAILQ_INSERT_TAIL(&worker->jobs, &job, link);
    while (!job.has_ended) {
        if (can_start(worker))
            run_first(worker);
        else
            pthread_cond_wait(&worker->ended, &worker->lock);
    }
    pthread_mutex_unlock(&worker->lock);
    return SHMCCL_OK; /* NOLINT(clang-analyzer-core.StackAddressEscape): an ended job has left the list */
}

shmccl_status shmccl_worker_post(shmccl_worker *worker, shmccl_job *run, shmccl_job *then, void *argument)
{
    TRY(check(worker, run, "worker_post"));
    /* The callback may go on to wait for this job, and may be on the very thread that would run it. */
    if (calling_back == worker) {
        TRY(shmccl_worker_run(worker, run, argument));
        call_back(worker, then, argument);
        return SHMCCL_OK;
    }
    struct job *job = malloc(sizeof *job);
    if (!job)
        return error_system("cannot allocate a job");
    *job = (struct job){.run = run, .then = then, .argument = argument, .is_posted = true};
    pthread_mutex_lock(&worker->lock);
    STAILQ_INSERT_TAIL(&worker->jobs, job, link);
    pthread_mutex_unlock(&worker->lock);
    pthread_cond_signal(&worker->wanted);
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
    pthread_join(worker->thread, NULL);
    free(worker);
}
