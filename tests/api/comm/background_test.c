/* What a framework's binding needs: a worker thread, a changeable timeout, interrupts and recv_any. */
#include "api/common/cases.h"
#include "base/clock.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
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

/* Each job writes its letter into the log. The first waits until the test has queued the others. */
static struct {
    shmccl_worker *worker;
    char log[8];
    atomic_bool has_queued;
    atomic_bool is_in_callback;
    atomic_bool has_run_later_job;
} story;

static void await_flag(const atomic_bool *flag)
{
    while (!*flag)
        clock_sleep(0.001);
}

static void write_letter(void *letter)
{
    await_flag(&story.has_queued);
    story.log[strlen(story.log)] = *(const char *)letter;
}

static void give_two_jobs(void *unused)
{
    (void)unused;
    story.is_in_callback = true;
    clock_sleep(0.05); /* a chance for the queued jobs to overtake */
    CHECK_OK(shmccl_worker_post(story.worker, write_letter, NULL, "b"));
    CHECK_OK(shmccl_worker_run(story.worker, write_letter, "c"));
}

static void outlast_the_queue(void *unused)
{
    (void)unused;
    story.is_in_callback = true;
    await_flag(&story.has_run_later_job);
    CHECK_ERROR(shmccl_worker_post(story.worker, write_letter, NULL, "b"), SHMCCL_ERR_TIMEOUT, "overtaken");
}

static void drain_the_queue(void *unused)
{
    (void)unused;
    CHECK_OK(shmccl_worker_drain(story.worker));
    CHECK(strcmp(story.log, "ax") == 0, "the drain ended after %s", story.log);
    story.is_in_callback = true;
}

struct plot {
    shmccl_job *callback;
    const char *log;
};

static void tell_story(struct rank *rank)
{
    const struct plot *plot = rank->argument;
    CHECK_OK(shmccl_worker_create(&story.worker));
    CHECK_OK(shmccl_worker_post(story.worker, write_letter, plot->callback, "a"));
    CHECK_OK(shmccl_worker_post(story.worker, write_letter, NULL, "x"));
    story.has_queued = true;
    await_flag(&story.is_in_callback);
    CHECK_OK(shmccl_worker_run(story.worker, write_letter, "y"));
    story.has_run_later_job = true;
    shmccl_worker_destroy(story.worker);
    CHECK(strcmp(story.log, plot->log) == 0, "the order was %s", story.log);
}

Test(worker, runs_the_jobs_of_a_callback_before_those_that_are_queued)
{
    ranks_run((struct team){.size = 1}, tell_story, &(struct plot){give_two_jobs, "abcxy"});
}

Test(worker, goes_on_past_a_callback_that_waits_for_it_and_refuses_its_jobs)
{
    ranks_run((struct team){.size = 1}, tell_story, &(struct plot){outlast_the_queue, "axy"});
}

Test(worker, can_be_drained_by_a_callback)
{
    ranks_run((struct team){.size = 1}, tell_story, &(struct plot){drain_the_queue, "axy"});
}

static void count_down(void *left)
{
    --*(int *)left;
}

static void post_next(void *left)
{
    if (*(int *)left > 0)
        CHECK_OK(shmccl_worker_post(story.worker, count_down, post_next, left));
}

static void run_chain(struct rank *rank)
{
    (void)rank;
    int left = 1000000;
    CHECK_OK(shmccl_worker_create(&story.worker));
    post_next(&left);
    shmccl_worker_destroy(story.worker);
    CHECK(left == 0, "%d jobs have not run", left);
}

Test(worker, runs_a_chain_of_any_length)
{
    ranks_run((struct team){.size = 1}, run_chain, NULL);
}

static void wait_in_a_group(struct rank *rank)
{
    struct sum sum = {rank, .value = 1};
    CHECK_OK(shmccl_worker_create(&sum.worker));
    CHECK_OK(shmccl_group_start());
    CHECK_OK(shmccl_worker_post(sum.worker, add_up, keep_result, &sum));
    CHECK_ERROR(shmccl_worker_run(sum.worker, add_up, &sum), SHMCCL_ERR_UNSUPPORTED, "part of a group");
    CHECK_ERROR(shmccl_worker_drain(sum.worker), SHMCCL_ERR_UNSUPPORTED, "part of a group");
    CHECK_OK(shmccl_group_end());
    shmccl_worker_destroy(sum.worker);
    CHECK(sum.result == 2, "the sum is %d", sum.result);
}

Test(worker, is_not_waited_for_in_a_group)
{
    ranks_run((struct team){.size = 2}, wait_in_a_group, NULL);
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
