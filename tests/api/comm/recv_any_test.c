/* Which sender recv_any takes, and whom its timeout names. */
#include "api/common/cases.h"
#include "support/injected_fault.h"
#include "support/random.h"

#include <signal.h>
#include <unistd.h>

#define MESSAGES 300

/* The senders take turns in a seeded order, and only then does rank 0 receive. */
static void receive_in_the_order_of_sending(struct rank *rank)
{
    struct random random = {7};
    int senders[MESSAGES];
    for (int index = 0; index < MESSAGES; index++) {
        senders[index] = index == 0 ? rank->size - 1 : 1 + (int)random_below(&random, rank->size - 1);
        if (senders[index] == rank->index)
            CHECK_OK(shmccl_send(&index, 1, SHMCCL_INT32, 0, rank->comm, SHMCCL_HOST));
        CHECK_OK(shmccl_barrier(rank->comm));
    }
    for (int index = 0; index < MESSAGES && rank->index == 0; index++) {
        int value;
        int peer;
        CHECK_OK(shmccl_recv_any(&value, 1, SHMCCL_INT32, 0, rank->comm, &peer));
        CHECK(value == index && peer == senders[index], "message %d came as number %d", value, index);
    }
}

Test(recv_any, takes_the_message_that_was_sent_first)
{
    ranks_run((struct team){.size = 4}, receive_in_the_order_of_sending, NULL);
}

/* More ranks live than a message names. */
static void time_out_after_a_death(struct rank *rank)
{
    int value;
    int peer;
    pid_t victim = getpid();
    CHECK_OK(shmccl_broadcast(&victim, &victim, 1, SHMCCL_INT32, rank->size - 1, rank->comm, SHMCCL_HOST));
    ranks_barrier();
    if (rank->index == rank->size - 1)
        raise(SIGKILL);
    if (rank->index > 0) {
        CHECK_ERROR(shmccl_recv(&value, 1, SHMCCL_INT32, 0, rank->comm, SHMCCL_HOST), SHMCCL_ERR_TIMEOUT,
                    NULL);
        return;
    }
    CHECK_OK(shmccl_comm_set_timeout(rank->comm, 1));
    CHECK_ERROR(shmccl_recv_any(&value, 1, SHMCCL_INT32, 0, rank->comm, &peer), SHMCCL_ERR_TIMEOUT,
                FORMAT("any rank: rank 6 (pid %d) has died", victim));
}

Test(recv_any, names_a_dead_rank_first_when_it_times_out)
{
    ranks_survive((struct team){.size = 7}, rank_bit(6), time_out_after_a_death, NULL);
}
