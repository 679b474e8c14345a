/* All-reduce with the sums made by CPU threads. */
#include "api/common/cases.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CPU "algo=cpu log=info " SMALL_CHUNKS

static void every_length(struct rank *rank)
{
    for (size_t count = 0; count < 1000 * (size_t)rank->size; count = 5 * count + 1)
        check_call(rank, (struct call){ALL_REDUCE, SHMCCL_FLOAT32, SHMCCL_SUM, count, .in_place = count % 2,
                                       .is_rough = true, .recv_shift = 1});
    check_each_collective(rank);
}

GPU_TEST(cpu_algorithm, is_exact_with_any_number_of_ranks, "8x4090")
{
    const int sizes[] = {1, 2, 3, 4, 8};
    for (size_t index = 0; index < LENGTH_OF(sizes); index++) {
        struct team team = {.size = sizes[index], .settings = CPU, .on_gpu = true};
        expect_plan(ranks_run(team, every_length, NULL), "all_reduce", "cpu over memcpy");
    }
}

GPU_TEST(cpu_algorithm, serves_gated_threads_without_stream_operations, "1x4090 --set stream_operations=off")
{
    ranks_run((struct team){.size = 3, .settings = CPU, .on_gpu = true, .as_threads = true}, every_length,
              NULL);
}

static void random_all_reduces(struct rank *rank)
{
    struct random random = {7};
    for (int turn = 0; turn < 150; turn++) {
        struct call call = call_draw(&random, rank->size, 6000);
        while (turn % 3 && call.collective != ALL_REDUCE)
            call = call_draw(&random, rank->size, 6000);
        check_call(rank, call);
    }
}

GPU_TEST(cpu_algorithm, takes_every_type_and_operation_between_other_calls, "4x4090")
{
    struct team team = {.size = 3, .settings = CPU " route=memcpy", .on_gpu = true};
    ranks_run(team, random_all_reduces, NULL);
}

#define CALLS_IN_FLIGHT 150

static void many_in_flight(struct rank *rank)
{
    struct trial *trials[CALLS_IN_FLIGHT];
    for (int index = 0; index < CALLS_IN_FLIGHT; index++)
        trials[index] =
            trial_prepare(rank, (struct call){ALL_REDUCE, SHMCCL_INT32, SHMCCL_SUM, 70, .seed = index});
    /* The first rank fills its CPU reducer's queue meanwhile. */
    if (rank->index > 0)
        usleep(200000);
    for (int index = 0; index < CALLS_IN_FLIGHT; index++)
        CHECK_OK(trial_issue(trials[index], rank->stream));
    for (int index = 0; index < CALLS_IN_FLIGHT; index++)
        trial_verify(trials[index], rank->stream);
    for (int index = 0; index < CALLS_IN_FLIGHT; index++)
        trial_free(trials[index]);
}

GPU_TEST(cpu_algorithm, lets_the_caller_run_far_ahead, "2x4090")
{
    ranks_run((struct team){.size = 2, .settings = CPU, .on_gpu = true}, many_in_flight, NULL);
}

/* How often the reducer thread has gone to sleep, or -1 if there is none. */
static long count_reducer_sleeps(void)
{
    long sleeps = -1;
    DIR *threads = opendir("/proc/self/task");
    CHECK(threads, "cannot list the threads");
    for (struct dirent *thread; (thread = readdir(threads));) {
        char path[320];
        char status[4096] = "";
        snprintf(path, sizeof path, "/proc/self/task/%s/status", thread->d_name);
        FILE *file = fopen(path, "r");
        if (!file)
            continue;
        const char *key = "\nvoluntary_ctxt_switches:";
        if (fread(status, 1, sizeof status - 1, file) > 0 && strstr(status, "shmccl-reduce") &&
            strstr(status, "S (sleeping)"))
            sleeps = strtol(strstr(status, key) + strlen(key), NULL, 10);
        fclose(file);
    }
    closedir(threads);
    return sleeps;
}

static void idles(struct rank *rank)
{
    CHECK(count_reducer_sleeps() == -1, "there is a reducer before the first call");
    check_usable(rank);
    /* A thread that spun or polled would never pass this, and the team's deadline would end the test. */
    for (long before = -1, after = -1; before < 0 || before != after; after = count_reducer_sleeps()) {
        before = count_reducer_sleeps();
        usleep(200000);
    }
    check_usable(rank);
}

GPU_TEST(cpu_algorithm, has_threads_that_sleep_when_idle, "2x4090")
{
    ranks_run((struct team){.size = 2, .settings = CPU, .on_gpu = true}, idles, NULL);
}

static void loses_a_rank(struct rank *rank)
{
    struct trial *trial =
        trial_prepare(rank, (struct call){ALL_REDUCE, SHMCCL_INT32, SHMCCL_SUM, .count = 3000});
    if (rank->index == 2)
        _exit(0);
    /* The loss may be seen while the call is still being enqueued. */
    shmccl_status status = trial_issue(trial, rank->stream);
    CHECK(status == SHMCCL_OK || status == SHMCCL_ERR_PEER_LOST, "%s", shmccl_last_error());
    CHECK_ERROR(shmccl_comm_synchronize(rank->comm, rank->stream), SHMCCL_ERR_PEER_LOST, "rank 2");
    trial_free(trial);
}

GPU_TEST(cpu_algorithm, drains_when_a_rank_is_lost, "4x4090")
{
    ranks_run((struct team){.size = 3, .settings = CPU, .on_gpu = true}, loses_a_rank, NULL);
}
