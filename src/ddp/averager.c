#include "ddp/averager.h"

#include "base/error.h"
#include "base/self.h"
#include "ddp/memory.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

struct averager {
    shmccl_comm *comm;
    const struct queue *queue;
    uint64_t process;
    pthread_t worker; /* only without a queue */

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    bool stopping;
    shmccl_status failure;
    char message[ERROR_TEXT_BYTES];
    size_t started; /* since the last wait */
    size_t done;
    struct average averages[];
};

static shmccl_status reduce(const struct average *average, void *data, shmccl_dtype dtype, shmccl_comm *comm,
                            shmccl_stream stream)
{
    if (!average->weighted)
        return shmccl_all_reduce(data, data, average->count, dtype, SHMCCL_AVG, comm, stream);
    shmccl_op scaled_sum;
    TRY(shmccl_op_create_scaled_sum(&average->share, SHMCCL_FLOAT64, comm, &scaled_sum));
    shmccl_status status = shmccl_all_reduce(data, data, average->count, dtype, scaled_sum, comm, stream);
    shmccl_op_destroy(scaled_sum, comm);
    return status;
}

static shmccl_status run(const struct averager *averager, const struct average *average)
{
    const struct queue *queue = averager->queue;
    shmccl_stream stream = SHMCCL_HOST;
    if (queue) {
        TRY(queue_follow_caller(queue));
        stream = queue_side_stream(queue);
    }
    if (!average->narrowed)
        return reduce(average, average->data, average->dtype, averager->comm, stream);
    TRY(memory_convert(queue, average->data, average->narrowed, average->count, SHMCCL_BFLOAT16));
    TRY(reduce(average, average->narrowed, SHMCCL_BFLOAT16, averager->comm, stream));
    return memory_convert(queue, average->narrowed, average->data, average->count, SHMCCL_FLOAT32);
}

/* The message belongs to the thread that failed, so it is kept for the caller's. Needs the lock. */
static void keep_failure(struct averager *averager, shmccl_status status)
{
    if (status == SHMCCL_OK || averager->failure != SHMCCL_OK)
        return;
    averager->failure = status;
    snprintf(averager->message, sizeof averager->message, "%s", shmccl_last_error());
    shmccl_comm_abort(averager->comm);
}

/* Needs the lock, and lets go of it meanwhile. */
static void run_next(struct averager *averager)
{
    if (averager->failure == SHMCCL_OK) {
        struct average average = averager->averages[averager->done];
        pthread_mutex_unlock(&averager->lock);
        shmccl_status status = run(averager, &average);
        pthread_mutex_lock(&averager->lock);
        keep_failure(averager, status);
    }
    averager->done++;
}

static void *work(void *argument)
{
    struct averager *averager = argument;
    pthread_mutex_lock(&averager->lock);
    while (!averager->stopping) {
        if (averager->done == averager->started) {
            pthread_cond_signal(&averager->changed);
            pthread_cond_wait(&averager->changed, &averager->lock);
        } else {
            run_next(averager);
        }
    }
    pthread_mutex_unlock(&averager->lock);
    return NULL;
}

/* A forked child has no worker, and may have been born with the lock held. */
static bool is_inherited(const struct averager *averager)
{
    return averager->process != self_token_now;
}

shmccl_status averager_create(shmccl_comm *comm, const struct queue *queue, size_t capacity,
                              struct averager **averager)
{
    struct averager *made = malloc(sizeof *made + capacity * sizeof *made->averages);
    if (!made)
        return error_system("no room for a list of %zu buckets", capacity);
    *made = (struct averager){.comm = comm,
                              .queue = queue,
                              .process = self_token(),
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .changed = PTHREAD_COND_INITIALIZER};
    shmccl_status status = queue ? SHMCCL_OK : self_start_thread("shmccl-ddp", work, made, &made->worker);
    if (status == SHMCCL_OK)
        *averager = made;
    else
        free(made);
    return status;
}

void averager_destroy(struct averager *averager)
{
    if (!averager || is_inherited(averager))
        return;
    pthread_mutex_lock(&averager->lock);
    if (averager->started > 0)
        shmccl_comm_abort(averager->comm);
    averager->stopping = true;
    pthread_cond_signal(&averager->changed);
    pthread_mutex_unlock(&averager->lock);
    if (!averager->queue)
        pthread_join(averager->worker, NULL);
    pthread_cond_destroy(&averager->changed);
    pthread_mutex_destroy(&averager->lock);
    free(averager);
}

static shmccl_status report_and_unlock(struct averager *averager)
{
    shmccl_status status = averager->failure;
    if (status != SHMCCL_OK)
        error_record("averaging gradients: %s", averager->message);
    pthread_mutex_unlock(&averager->lock);
    return status;
}

shmccl_status averager_start(struct averager *averager, const struct average *average)
{
    if (is_inherited(averager))
        return shmccl_comm_status(averager->comm);
    pthread_mutex_lock(&averager->lock);
    averager->averages[averager->started++] = *average;
    if (averager->queue)
        run_next(averager);
    else
        pthread_cond_signal(&averager->changed);
    return report_and_unlock(averager);
}

shmccl_status averager_wait(struct averager *averager)
{
    if (is_inherited(averager))
        return shmccl_comm_status(averager->comm);
    pthread_mutex_lock(&averager->lock);
    while (averager->done < averager->started)
        pthread_cond_wait(&averager->changed, &averager->lock);
    averager->started = 0;
    averager->done = 0;
    if (averager->queue)
        keep_failure(averager, shmccl_comm_synchronize(averager->comm, queue_side_stream(averager->queue)));
    return report_and_unlock(averager);
}
