/* What a framework's binding needs: a worker thread, a changeable timeout, interrupts and recv_any. */
#include "api/common/cases.h"
#include "base/clock.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#define JOBS 200

struct sum {
    struct rank *rank;
    int value;
    int result; /* the value, as the callback saw it */
    pthread_t thread;
    shmccl_worker *worker;
    struct sum *follow_up;
};

static void add_up(void *argument)
{
    struct sum *sum = argument;
    sum->thread = pthread_self();
    CHECK_OK(shmccl_all_reduce(&sum->value, &sum->value, 1, SHMCCL_INT32, SHMCCL_SUM, sum->rank->comm,
                               SHMCCL_HOST));
}

static void keep_result(void *argument)
{
    struct sum *sum = argument;
    if (sum->follow_up) {
        CHECK_OK(shmccl_worker_post(sum->worker, add_up, keep_result, sum->follow_up));
        CHECK(sum->follow_up->result != 0, "a job that a callback posted has not run");
    }
    sum->result = sum->value;
}

/*
 * The ranks wait for different jobs. If a job ran out of order, its sum would match the wrong call of a peer.
 */
static void mix_jobs(struct rank *rank)
{
    shmccl_worker *worker;
    struct sum sums[JOBS];
    CHECK_OK(shmccl_worker_create(&worker));
    for (int index = 0; index < JOBS; index++) {
        sums[index] = (struct sum){rank, .value = index};
        if (index % (5 + rank->index) != 0) {
            CHECK_OK(shmccl_worker_post(worker, add_up, keep_result, &sums[index]));
            continue;
        }
        CHECK_OK(shmccl_worker_run(worker, add_up, &sums[index]));
        keep_result(&sums[index]);
    }
    shmccl_worker_destroy(worker);
    CHECK(pthread_equal(sums[0].thread, pthread_self()), "an idle worker did not run a job on its caller");
    for (int index = 0; index < JOBS; index++)
        CHECK(sums[index].result == rank->size * index, "job %d gave %d", index, sums[index].result);
}

Test(worker, keeps_the_order_of_jobs_and_finishes_them_all)
{
    ranks_run((struct team){.size = 3}, mix_jobs, NULL);
}

static void post_before_the_peer(struct rank *rank)
{
    struct sum follow_up = {rank, .value = 10};
    struct sum first = {rank, 1, .follow_up = &follow_up};
    CHECK_OK(shmccl_worker_create(&first.worker));
    if (rank->index == 1)
        ranks_barrier();
    CHECK_OK(shmccl_worker_post(first.worker, add_up, keep_result, &first));
    if (rank->index == 0)
        ranks_barrier();
    REFUSED(shmccl_worker_run(first.worker, NULL, NULL), "run is NULL");
    shmccl_worker_destroy(first.worker);
    CHECK(first.result == 2 && follow_up.result == 20, "the sums are %d and %d", first.result,
          follow_up.result);
}

Test(worker, does_not_hold_up_its_caller_and_lets_a_callback_post)
{
    ranks_run((struct team){.size = 2}, post_before_the_peer, NULL);
}

static void shorten_the_timeout(struct rank *rank)
{
    REFUSED(shmccl_comm_set_timeout(rank->comm, 0), "must be above 0");
    CHECK(shmccl_comm_timeout(rank->comm) == 3600, "the timeout is not the setting");
    ranks_barrier();
    if (rank->index == 0) {
        CHECK_OK(shmccl_comm_set_timeout(rank->comm, 0.05));
        CHECK_ERROR(shmccl_barrier(rank->comm), SHMCCL_ERR_TIMEOUT, "after 0.05 s");
    }
    ranks_barrier();
}

Test(timeout, can_be_changed)
{
    ranks_run((struct team){.size = 2, .settings = "timeout=1h"}, shorten_the_timeout, NULL);
}

static void *keep_interrupting(void *comm)
{
    while (shmccl_comm_status(comm) == SHMCCL_OK) {
        shmccl_interrupt();
        clock_sleep(0.2);
    }
    return NULL;
}

static void get_interrupted(struct rank *rank)
{
    shmccl_interrupt();
    clock_sleep(0.3 * rank->index);
    CHECK_OK(shmccl_barrier(rank->comm));
    ranks_barrier();
    if (rank->index == 0) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, keep_interrupting, rank->comm) == 0, "no thread");
        CHECK_ERROR(shmccl_barrier(rank->comm), SHMCCL_ERR_ABORTED, "was interrupted in barrier");
        pthread_join(thread, NULL);
    }
    ranks_barrier();
    CHECK_ERROR(shmccl_comm_status(rank->comm), SHMCCL_ERR_ABORTED, "rank 0 (pid");
}

Test(interrupt, ends_a_wait_under_way_and_spares_a_later_one)
{
    ranks_run((struct team){.size = 2}, get_interrupted, NULL);
}

/* Each sender has a small message under tag 1, and after it one under tag 2 that needs many rounds. */
static void receive_from_all(struct rank *rank)
{
    static int values[300000];
    const size_t counts[] = {0, 1, LENGTH_OF(values)};
    for (int tag = 1; tag <= 2 && rank->index > 0; tag++) {
        shmccl_request *request;
        values[counts[tag] - 1] = 10 * tag + rank->index;
        CHECK_OK(shmccl_isend(values, counts[tag], SHMCCL_INT32, 0, tag, rank->comm, &request));
        CHECK_OK(shmccl_request_wait(request));
    }
    for (int tag = 2; tag >= 1 && rank->index == 0; tag--) {
        uint64_t senders = 0;
        for (int peer, turn = 1; turn < rank->size; turn++) {
            CHECK_OK(shmccl_recv_any(values, counts[tag], SHMCCL_INT32, tag, rank->comm, &peer));
            CHECK(values[counts[tag] - 1] == 10 * tag + peer, "this is not what rank %d sent", peer);
            senders |= rank_bit(peer);
        }
        CHECK(senders == 0xe, "a sender was heard twice");
    }
}

Test(recv_any, takes_each_message_of_its_tag_once)
{
    ranks_run((struct team){.size = 4}, receive_from_all, NULL);
}

static void wait_for_nobody(struct rank *rank)
{
    shmccl_status expected = *(const shmccl_status *)rank->argument;
    int peer;
    REFUSED(shmccl_recv_any(NULL, 0, SHMCCL_INT8, 0, rank->comm, NULL), "peer is NULL");
    ranks_barrier();
    if (rank->index > 0 && expected == SHMCCL_ERR_PEER_LOST)
        _exit(0);
    if (rank->index == 0) {
        CHECK_OK(shmccl_comm_set_timeout(rank->comm, expected == SHMCCL_ERR_TIMEOUT ? 0.05 : 100));
        CHECK_ERROR(shmccl_recv_any(NULL, 0, SHMCCL_INT8, 0, rank->comm, &peer), expected,
                    "a recv from any rank");
    }
    if (expected == SHMCCL_ERR_TIMEOUT)
        ranks_barrier();
}

Test(recv_any, ends_when_nobody_sends_or_nobody_is_left)
{
    ranks_run((struct team){.size = 3}, wait_for_nobody, &(shmccl_status){SHMCCL_ERR_TIMEOUT});
    ranks_run((struct team){.size = 3}, wait_for_nobody, &(shmccl_status){SHMCCL_ERR_PEER_LOST});
}
