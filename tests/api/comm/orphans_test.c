/* What a killed rendezvous leaves running. */
#include "base/clock.h"
#include "base/numbers.h"
#include "support/injected_fault.h"

#include <criterion/criterion.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

static void *join_in_thread(void *rank)
{
    CHECK_OK(try_join(rank));
    return NULL;
}

/* The orphan inherits the locks that mark the half-made job as alive. */
static void restart_beside_an_orphan(struct rank *rank)
{
    int lifeline[2];
    CHECK(pipe(lifeline) == 0, "cannot make a pipe");
    pid_t first_try = rank->index == 0 ? fork_dependent() : -1;
    if (first_try == 0) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, join_in_thread, rank) == 0, "cannot start a thread");
        while (count_resources().threads < 3)
            clock_sleep(0.001);
        clock_sleep(0.2);
        if (fork() != 0)
            raise(SIGKILL);
        close(lifeline[1]);
        _exit((int)read(lifeline[0], lifeline, 1));
    }
    if (first_try > 0)
        reap(first_try);
    ranks_barrier();
    CHECK_OK(try_join(rank));
    CHECK_OK(try_sum(rank, rank->comm, KIB));
}

Test(processes, an_orphan_of_a_killed_rendezvous_does_not_block_the_restart)
{
    ranks_run((struct team){2, "timeout=20", .without_comm = true}, restart_beside_an_orphan, NULL);
}
