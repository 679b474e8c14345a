/* Ranks that wait for each other on different communicators. */
#include "api/common/cases.h"
#include "base/clock.h"
#include "support/injected_fault.h"

#include <shmccl/ddp.h>

#include <pthread.h>
#include <string.h>

/* Longer than a circle takes to be called a deadlock. */
#define LATE_SECONDS 4.5

static shmccl_comm *duplicate(const struct rank *rank)
{
    shmccl_comm *subgroup;
    CHECK_OK(shmccl_comm_split(rank->comm, 0, 0, NULL, &subgroup));
    return subgroup;
}

/* Rank 0 has the shorter timeout, so it is the one that fails. Its program then ends the other wait. */
static void wait_crosswise(struct rank *rank)
{
    shmccl_comm *subgroup = duplicate(rank);
    if (rank->index == 0) {
        CHECK_OK(shmccl_comm_set_timeout(rank->comm, 1000));
        CHECK_ERROR(shmccl_barrier_named(rank->comm, "left"), SHMCCL_ERR_TIMEOUT,
                    "rank 0 is deadlocked in barrier");
        CHECK_ERROR(shmccl_comm_status(rank->comm), SHMCCL_ERR_TIMEOUT,
                    "is itself waiting in barrier #1 (\"right\") on subgroup of job");
    }
    CHECK_OK(shmccl_barrier_named(subgroup, "right"));
    shmccl_comm_destroy(subgroup);
}

Test(circles, a_deadlock_fails_the_wait_that_would_time_out_first_and_names_the_other)
{
    ranks_run((struct team){2, .settings = "timeout=2h"}, wait_crosswise, NULL);
}

static void receive_in_a_ring(struct rank *rank)
{
    int value;
    int peer = (rank->index + 1) % rank->size;
    CHECK_ERROR(rank->index == 0 ? shmccl_recv_any(&value, 1, SHMCCL_INT32, 0, rank->comm, &peer)
                                 : shmccl_recv(&value, 1, SHMCCL_INT32, peer, rank->comm, SHMCCL_HOST),
                SHMCCL_ERR_TIMEOUT, "is deadlocked in");
}

Test(circles, a_ring_of_receives_is_a_deadlock)
{
    ranks_run((struct team){3, .settings = "timeout=2h"}, receive_in_a_ring, NULL);
}

static void take_a_step_too_many(struct rank *rank)
{
    shmccl_ddp *ddp;
    shmccl_ddp_model *model;
    float weights[4] = {0};
    int parameter;
    CHECK_OK(shmccl_ddp_init_comm(rank->comm, -1, &ddp));
    CHECK_OK(shmccl_ddp_model_create(ddp, SHMCCL_HOST, &model));
    CHECK_OK(shmccl_ddp_add_parameter(model, "w", weights, LENGTH_OF(weights), SHMCCL_FLOAT32, &parameter));
    CHECK_OK(shmccl_ddp_wrap(model));
    if (rank->index == 0)
        CHECK_OK(shmccl_ddp_mark_ready(model, parameter));
    shmccl_status status =
        rank->index ? shmccl_ddp_totals(ddp, &(double){0}, &(uint64_t){0}) : shmccl_ddp_finish(model);
    CHECK(status != SHMCCL_OK, "the call has succeeded");
    shmccl_ddp_model_destroy(model);
    shmccl_ddp_close(ddp);
    shmccl_comm_abort(rank->comm);
}

Test(circles, a_training_step_too_many_is_a_deadlock)
{
    const char *log = ranks_run((struct team){2, .settings = "timeout=2h"}, take_a_step_too_many, NULL)->log;
    cr_assert(strstr(log, "is deadlocked in") && strstr(log, "is itself waiting in"), "%s", log);
}

struct rescue {
    shmccl_comm *comm;
    double seconds;
};

static void *come_late(void *argument)
{
    const struct rescue *rescue = argument;
    clock_sleep(rescue->seconds);
    CHECK_OK(shmccl_barrier(rescue->comm));
    return NULL;
}

static void wait_crosswise_with_a_spare_thread(struct rank *rank)
{
    struct rescue rescue = {duplicate(rank), *(const double *)rank->argument};
    pthread_t thread;
    if (rank->index == 0)
        CHECK(pthread_create(&thread, NULL, come_late, &rescue) == 0, "cannot start a thread");
    else
        CHECK_OK(shmccl_barrier(rescue.comm));
    CHECK_OK(shmccl_barrier(rank->comm));
    if (rank->index == 0)
        pthread_join(thread, NULL);
    shmccl_comm_destroy(rescue.comm);
}

Test(circles, a_circle_that_another_thread_may_end_gets_only_a_warning)
{
    const char *log = ranks_run((struct team){2, .settings = "timeout=2h"},
                                wait_crosswise_with_a_spare_thread, &(double){14})
                          ->log;
    cr_assert(strstr(log, "may be waiting in a circle") && strstr(log, "is itself waiting in"), "%s", log);
}

/* Ranks 0 and 1 wait for each other, but rank 0 would also take a message from rank 2. */
static void wait_for_a_free_sender(struct rank *rank)
{
    int value = 0;
    int peer;
    if (rank->index == 2) {
        clock_sleep(LATE_SECONDS);
        CHECK_OK(shmccl_send(&value, 1, SHMCCL_INT32, 0, rank->comm, SHMCCL_HOST));
    } else if (rank->index == 0) {
        CHECK_OK(shmccl_recv_any(&value, 1, SHMCCL_INT32, 0, rank->comm, &peer));
        CHECK_OK(shmccl_send(&value, 1, SHMCCL_INT32, 1, rank->comm, SHMCCL_HOST));
    } else {
        CHECK_OK(shmccl_recv(&value, 1, SHMCCL_INT32, 0, rank->comm, SHMCCL_HOST));
    }
}

Test(circles, a_circle_through_recv_any_is_no_deadlock_while_a_sender_is_free)
{
    const char *log =
        ranks_run((struct team){3, .settings = "timeout=2h"}, wait_for_a_free_sender, NULL)->log;
    cr_assert_eq(count_in(log, "shmccl["), 0, "%s", log);
}

static void time_out_on_a_thread_that_waits_elsewhere(struct rank *rank)
{
    shmccl_comm *subgroup;
    if (rank->argument)
        CHECK_OK(shmccl_comm_init(FORMAT("%s.other", rank->job), rank->index, rank->size, NULL, &subgroup));
    else
        subgroup = duplicate(rank);
    if (rank->index == 0) {
        CHECK_OK(shmccl_comm_set_timeout(rank->comm, 2));
        CHECK_ERROR(shmccl_barrier(rank->comm), SHMCCL_ERR_TIMEOUT,
                    "is itself waiting in barrier #1 (\"right\")");
    }
    CHECK_OK(shmccl_barrier_named(subgroup, "right"));
    shmccl_comm_destroy(subgroup);
}

Test(circles, ranks_that_are_threads_are_each_shown_with_their_own_wait)
{
    ranks_run((struct team){2, .as_threads = true}, time_out_on_a_thread_that_waits_elsewhere, NULL);
    ranks_run((struct team){2, .as_threads = true}, time_out_on_a_thread_that_waits_elsewhere, "by init");
}
