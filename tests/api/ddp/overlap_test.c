/*
 * Overlap during a backward pass, shown by the order of events. Without it, a test hangs until its deadline.
 */
#include "api/ddp/toy.h"
#include "base/clock.h"

#include <unistd.h>

#define LAST 2

/* Peeks at a bucket in flight, which only a test should do. */
static void await_average(struct toy *toy, int parameter, double multiple)
{
    while (!toy_holds(toy, parameter, shmccl_ddp_gradient(toy->model, parameter), multiple))
        clock_sleep(0.001);
}

/* For a rank that goes on after a mark, while its bucket waits for a peer. */
static bool is_excused(void)
{
    return box_excuses_blocking() || box_excuses(ONE_QUEUE, "nothing runs beside a bucket");
}

static void overlaps(struct rank *rank)
{
    if (is_excused())
        return;
    struct toy toy = toy_wrap(rank, toy_layers, TOY_SMALL_BUCKETS);
    /*
     * Rank 0 marks and computes the next gradient before rank 1 has begun, so neither step waits for rank 1.
     */
    if (rank->index == 0) {
        toy_backward(&toy, LAST, 1);
        toy_write(&toy, 1, shmccl_ddp_gradient(toy.model, 1), 1);
    }
    ranks_barrier();
    if (rank->index == 1)
        toy_backward(&toy, LAST, 3);

    /* The average arrives with no further call, while the earlier layers are still to come. */
    await_average(&toy, LAST, 2);
    ranks_barrier();

    toy_backward(&toy, 1, 1 + 2 * rank->index);
    toy_backward(&toy, 0, 1 + 2 * rank->index);
    CHECK_OK(shmccl_ddp_finish(toy.model));
    for (int parameter = 0; parameter <= LAST; parameter++)
        CHECK_GRADIENT(&toy, parameter, 2);
    toy_destroy(&toy);
}

/* Rank 0 has a bucket in flight when it makes these calls, and rank 1 has not. */
static void talks_meanwhile(struct rank *rank)
{
    if (is_excused())
        return;
    struct toy toy = toy_wrap(rank, toy_layers, TOY_SMALL_BUCKETS);
    if (rank->index == 0)
        toy_backward(&toy, LAST, 1);
    double loss = 1;
    uint64_t tokens = 1;
    CHECK_OK(shmccl_ddp_barrier(toy.ddp));
    CHECK_OK(shmccl_ddp_totals(toy.ddp, &loss, &tokens));
    CHECK(loss == 2 && tokens == 2, "the totals are wrong");
    if (rank->index == 1)
        toy_backward(&toy, LAST, 3);
    CHECK_OK(shmccl_ddp_finish(toy.model));
    CHECK_GRADIENT(&toy, LAST, 2);
    toy_destroy(&toy);
}

static void loses_a_peer(struct rank *rank)
{
    struct toy toy = toy_wrap(rank, toy_layers, TOY_SMALL_BUCKETS);
    toy_pass(&toy, 1);
    ranks_barrier();
    if (rank->index == 1)
        _exit(0);
    for (int step = 0; step < 2; step++) {
        shmccl_status marked = shmccl_ddp_mark_ready(toy.model, LAST);
        CHECK(marked == SHMCCL_OK || marked == SHMCCL_ERR_PEER_LOST, "%s", shmccl_last_error());
        CHECK_ERROR(shmccl_ddp_finish(toy.model), SHMCCL_ERR_PEER_LOST, "rank 1");
    }
    toy_destroy(&toy);
}

static void gives_up_a_pass(struct rank *rank)
{
    if (is_excused())
        return;
    struct toy toy = toy_wrap(rank, toy_layers, TOY_SMALL_BUCKETS);
    ranks_barrier();
    if (rank->index == 0) {
        toy_backward(&toy, LAST, 1);
        toy_destroy(&toy);
    }
    ranks_barrier();
    if (rank->index == 1) {
        CHECK_ERROR(shmccl_ddp_finish(toy.model), SHMCCL_ERR_ABORTED, "rank 0");
        toy_destroy(&toy);
    }
}

/* Each rank needs a GPU of its own, since ranks that share one may block. */
#if ON_GPU
#define PAIR_CASE(name) SIMULATED_TEST(overlap, name, "2x4090")
#else
#define PAIR_CASE(name) Test(overlap, name)
#endif

#define PAIR_TEST(name, body)                                              \
    PAIR_CASE(name)                                                        \
    {                                                                      \
        ranks_run((struct team){.size = 2, .on_gpu = ON_GPU}, body, NULL); \
    }

PAIR_TEST(a_full_bucket_is_averaged_while_backward_goes_on, overlaps)
PAIR_TEST(barrier_and_totals_work_while_a_bucket_travels, talks_meanwhile)
PAIR_TEST(a_lost_peer_fails_this_step_and_every_later_one, loses_a_peer)
PAIR_TEST(destroying_a_model_in_mid_pass_returns_and_fails_the_peers, gives_up_a_pass)
