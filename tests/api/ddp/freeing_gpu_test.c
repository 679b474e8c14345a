/* Freeing GPU memory may wait for the card, where a kernel may be waiting for another thread rank. */
#include "api/ddp/toy.h"

static void destroys_beside_a_waiting_kernel(struct rank *rank)
{
    struct toy toy = toy_wrap(rank, toy_layers, TOY_SMALL_BUCKETS);
    struct trial *trial =
        trial_prepare(rank, (struct call){ALL_REDUCE, SHMCCL_INT32, SHMCCL_SUM, .count = 99});
    ranks_barrier();
    if (rank->index == 0) {
        CHECK_OK(trial_issue(trial, rank->stream));
        shmccl_ddp_model_destroy(toy.model);
        toy.model = NULL;
    }
    ranks_barrier();
    if (rank->index == 1)
        CHECK_OK(trial_issue(trial, rank->stream));
    trial_verify(trial, rank->stream);
    ranks_barrier();
    trial_free(trial);
    toy_destroy(&toy);
}

SIMULATED_TEST(freeing, a_model_does_not_wait_for_a_kernel_that_waits_for_a_peer,
               "2x4090 --set blocking_memory_calls=on")
{
    if (box_excuses(BLOCKING_LAUNCHES, "every launch blocks"))
        return;
    ranks_run((struct team){.size = 2, .on_gpu = true, .as_threads = true}, destroys_beside_a_waiting_kernel,
              NULL);
}
