#include "ddp/averager.h"

#include "base/error.h"
#include "base/self.h"

#include <stdio.h>
#include <stdlib.h>

struct queued_average {
    struct averager *averager;
    struct average average;
};

struct averager {
    shmccl_comm *comm;
    const struct side_stream *side_stream;
    uint64_t process;
    shmccl_worker *worker; /* only without a side stream */

    _Atomic shmccl_status failure;
    char message[ERROR_TEXT_BYTES]; /* written once, before the failure */
    size_t started;                 /* since the last wait */
    struct queued_average queue[];
};

static shmccl_status reduce(const struct average *average, shmccl_comm *comm, shmccl_stream stream)
{
    void *data = average->data;
    shmccl_dtype dtype = average->dtype;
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
    const struct side_stream *side_stream = averager->side_stream;
    shmccl_stream stream = SHMCCL_HOST;
    if (side_stream) {
        TRY(side_stream_follow_caller(side_stream));
        stream = side_stream_handle(side_stream);
    }
    return reduce(average, averager->comm, stream);
}

/* The last error is thread-local, so the worker's is copied for the caller's thread. */
static void keep_failure(struct averager *averager, shmccl_status status)
{
    if (status == SHMCCL_OK || averager->failure != SHMCCL_OK)
        return;
    snprintf(averager->message, sizeof averager->message, "%s", shmccl_last_error());
    averager->failure = status;
    /* An abort of a communicator that has failed already would only release the streams that it holds. */
    if (shmccl_comm_status(averager->comm) == SHMCCL_OK)
        shmccl_comm_abort(averager->comm);
}

static shmccl_status report_failure(const struct averager *averager)
{
    shmccl_status status = averager->failure;
    return status == SHMCCL_OK ? SHMCCL_OK : error_set(status, "averaging gradients: %s", averager->message);
}

static void run_queued(void *argument)
{
    struct queued_average *queued = argument;
    if (queued->averager->failure == SHMCCL_OK)
        keep_failure(queued->averager, run(queued->averager, &queued->average));
}

/* A forked child must leave its parent's GPU alone. */
static bool is_inherited(const struct averager *averager)
{
    return averager->process != self_token_now;
}

shmccl_status averager_create(shmccl_comm *comm, const struct side_stream *side_stream, size_t capacity,
                              struct averager **averager)
{
    struct averager *made = malloc(sizeof *made + capacity * sizeof *made->queue);
    if (!made)
        return error_system("no room for a list of %zu buckets", capacity);
    *made = (struct averager){.comm = comm, .side_stream = side_stream, .process = self_token()};
    shmccl_status status = side_stream ? SHMCCL_OK : shmccl_worker_create(&made->worker);
    if (status == SHMCCL_OK)
        *averager = made;
    else
        free(made);
    return status;
}

void averager_destroy(struct averager *averager)
{
    if (!averager)
        return;
    if (averager->started > 0)
        shmccl_comm_abort(averager->comm);
    shmccl_worker_destroy(averager->worker);
    free(averager);
}

shmccl_status averager_start(struct averager *averager, const struct average *average)
{
    if (is_inherited(averager))
        return shmccl_comm_status(averager->comm);
    struct queued_average *queued = &averager->queue[averager->started++];
    *queued = (struct queued_average){averager, *average};
    if (averager->side_stream)
        run_queued(queued);
    else
        TRY(shmccl_worker_post(averager->worker, run_queued, NULL, queued));
    return report_failure(averager);
}

shmccl_status averager_wait(struct averager *averager)
{
    if (is_inherited(averager))
        return shmccl_comm_status(averager->comm);
    if (averager->side_stream)
        keep_failure(averager,
                     shmccl_comm_synchronize(averager->comm, side_stream_handle(averager->side_stream)));
    else
        TRY(shmccl_worker_drain(averager->worker));
    averager->started = 0;
    return report_failure(averager);
}
