/* Ranks that are stopped or late. */
#include "api/common/cases.h"
#include "base/clock.h"
#include "support/injected_fault.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SIZE 3
#define STRAGGLER 1
#define BYTES (48 * KIB)
/* A rank whose monitor gets no core for half of this time is taken to be stopped. */
#define TIMEOUT_SECONDS 2

static _Atomic pid_t *shared_pid(void)
{
    return shared_memory(sizeof(_Atomic pid_t));
}

/* Returns the straggler's pid, to the others while it is stopped and to itself once it is continued. */
static pid_t stop_the_straggler(const struct rank *rank)
{
    _Atomic pid_t *straggler = (_Atomic pid_t *)rank->argument;
    if (rank->index == STRAGGLER)
        *straggler = getpid();
    ranks_barrier();
    if (rank->index == STRAGGLER)
        raise(SIGSTOP);
    else if (rank->index == 0)
        await_state(*straggler, 'T');
    return *straggler;
}

/*
 * Rank 0 stops and continues the straggler wherever that happens to be, and now and then stays away itself.
 */
static void stop_and_continue(struct rank *rank)
{
    pid_t straggler = stop_the_straggler(rank);
    for (int call = 0; call < 6; call++) {
        if (rank->index == 0) {
            kill(straggler, SIGSTOP);
            clock_sleep(0.05);
            kill(straggler, SIGCONT);
        }
        CHECK_OK(try_sum(rank, rank->comm, BYTES));
    }
}

CASE(stalls, a_rank_that_is_stopped_and_continued_carries_on)
{
    run_on_every_route("auto", (struct team){.size = SIZE, .settings = "piece=1K"}, stop_and_continue,
                       shared_pid());
}

static void check_timeout(struct rank *rank, pid_t straggler, const char *cause)
{
    char words[128];
    snprintf(words, sizeof words, "all_reduce #1 (12288 x int32, sum): rank %d (pid %d) %s", STRAGGLER,
             straggler, cause);
    CHECK_ERROR(try_sum(rank, rank->comm, BYTES), SHMCCL_ERR_TIMEOUT, words);
    CHECK_ERROR(shmccl_comm_status(rank->comm), SHMCCL_ERR_TIMEOUT, "(shmccl_comm_set_timeout)");
    CHECK_ERROR(shmccl_comm_status(rank->comm), SHMCCL_ERR_TIMEOUT, "\n  held up by rank 1");
}

static void stay_stopped(struct rank *rank)
{
    pid_t straggler = stop_the_straggler(rank);
    check_timeout(rank, straggler, "is stopped");
    CHECK_ERROR(shmccl_comm_status(rank->comm), SHMCCL_ERR_TIMEOUT, ": stopped\n");
    if (rank->index == 0)
        kill(straggler, SIGCONT);
}

CASE(stalls, the_timeout_names_a_stopped_rank_as_stopped)
{
    run_on_every_route("auto",
                       (struct team){.size = SIZE, .settings = "piece=1K", .timeout = TIMEOUT_SECONDS},
                       stay_stopped, shared_pid());
}

static void stay_away(struct rank *rank)
{
    _Atomic pid_t *straggler = (_Atomic pid_t *)rank->argument;
    if (rank->index == STRAGGLER)
        *straggler = getpid();
    ranks_barrier();
    while (rank->index == STRAGGLER && shmccl_comm_status(rank->comm) == SHMCCL_OK)
        clock_sleep(0.01);
    check_timeout(rank, *straggler, "has not made this call");
}

CASE_ON(stalls, the_timeout_names_a_rank_that_is_busy_elsewhere, "1x4090")
{
    run_plan("auto", "auto", (struct team){.size = SIZE, .settings = "piece=1K", .timeout = TIMEOUT_SECONDS},
             stay_away, shared_pid());
}

static void come_after_the_warning(struct rank *rank)
{
    struct stat log = {0};
    while (rank->index == STRAGGLER && fstat(STDERR_FILENO, &log) == 0 && log.st_size == 0)
        clock_sleep(0.01);
    if (rank->index == STRAGGLER)
        clock_sleep(0.2);
    CHECK_OK(try_sum(rank, rank->comm, BYTES));
}

CASE(stalls, a_long_wait_warns_once_and_says_who_is_missing)
{
    const char *log =
        run_plan("auto", "auto", (struct team){.size = 2, .timeout = 8}, come_after_the_warning, NULL)->log;
    const char *warning = strstr(log, "shmccl[0]: warning: still waiting after");
    cr_assert(warning == log && strstr(log, "all_reduce #1") && strstr(log, "rank 1 (pid") &&
                  !strstr(log + 1, "shmccl["),
              "%s", log);
}

static void wait_for_each_other(struct rank *rank)
{
    int value;
    shmccl_status status = rank->index == 0
                               ? try_sum(rank, rank->comm, BYTES)
                               : shmccl_recv(&value, 1, SHMCCL_INT32, 0, rank->comm, SHMCCL_HOST);
    CHECK_ERROR(status, SHMCCL_ERR_TIMEOUT, "has not made this call, and is itself waiting in ");
    CHECK_ERROR(status, SHMCCL_ERR_TIMEOUT, "all_reduce #1");
    CHECK_ERROR(status, SHMCCL_ERR_TIMEOUT, "recv (1 x int32, from rank 0)");
}

CASE(stalls, the_timeout_shows_both_sides_of_a_deadlock)
{
    run_plan("auto", "auto", (struct team){.size = 2, .settings = "piece=1K", .timeout = TIMEOUT_SECONDS},
             wait_for_each_other, NULL);
}

#if !ON_GPU

static void wait_alone(struct rank *rank)
{
    CHECK_OK(shmccl_barrier_named(rank->comm, "the last call of all"));
    if (rank->index == 0) {
        CHECK_OK(shmccl_comm_set_timeout(rank->comm, 0.3));
        shmccl_status status = shmccl_barrier(rank->comm);
        CHECK_ERROR(status, SHMCCL_ERR_TIMEOUT, " 62 and 63\n  rank 1, pid ");
        CHECK_ERROR(status, SHMCCL_ERR_TIMEOUT, "(\"the last call of all\")\n  held up by ranks 1, 2, ");
        CHECK(strcmp(strrchr(shmccl_last_error(), ' '), " 63") == 0, "it is cut off: %s",
              shmccl_last_error());
    }
    ranks_barrier();
}

Test(stalls, the_timeout_names_all_of_63_stragglers_and_shows_as_many_as_fit)
{
    ranks_run((struct team){64, "memory=1M", .as_threads = true}, wait_alone, NULL);
}

#endif
