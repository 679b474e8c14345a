/* Joining a job, and the calls on it. */
#include "api/ddp/launched.h"
#include "api/ddp/toy.h"

#include <glob.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void has_no_gpu(struct rank *rank)
{
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    check_init(rank, SHMCCL_DDP_AUTO, -1);
    shmccl_ddp *ddp;
    CHECK_ERROR(shmccl_ddp_init(rank->index == 1 ? SHMCCL_DDP_GPU : SHMCCL_DDP_CPU, NULL, &ddp),
                SHMCCL_ERR_UNSUPPORTED, "rank 1 was asked to train on a GPU");
    CHECK_ERROR(shmccl_ddp_init((shmccl_ddp_backend)3, NULL, &ddp), SHMCCL_ERR_ARGUMENT, "no backend 3");
}

Test(job, takes_the_cpu_where_there_is_no_gpu_unless_told_not_to)
{
    launch(3, has_no_gpu);
}

static void spans_nodes(struct rank *rank)
{
    (void)rank;
    set_number("WORLD_SIZE", 2);
    shmccl_ddp *ddp;
    CHECK_ERROR(shmccl_ddp_init(SHMCCL_DDP_CPU, NULL, &ddp), SHMCCL_ERR_UNSUPPORTED,
                "DDP training supports one node only");
}

Test(job, refuses_to_span_nodes)
{
    launch(1, spans_nodes);
}

static void waits_for_nobody(struct rank *rank)
{
    (void)rank;
    set_number("WORLD_SIZE", 2);
    set_number("LOCAL_WORLD_SIZE", 2);
    setenv("SHMCCL_TIMEOUT", "0.05", 1);
    shmccl_ddp *ddp;
    CHECK_ERROR(shmccl_ddp_init(SHMCCL_DDP_CPU, NULL, &ddp), SHMCCL_ERR_TIMEOUT, "0.05 s (SHMCCL_TIMEOUT)");
}

Test(job, the_users_timeout_wins_over_the_two_hours)
{
    launch(1, waits_for_nobody);
}

static size_t count_threads(void)
{
    glob_t tasks;
    CHECK(glob("/proc/self/task/*", 0, NULL, &tasks) == 0, "cannot list the threads");
    size_t count = tasks.gl_pathc;
    globfree(&tasks);
    return count;
}

static size_t count_segments(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps, "cannot list the mappings");
    size_t count = 0;
    for (char line[4096]; fgets(line, sizeof line, maps);)
        count += strstr(line, "/dev/shm/") != NULL;
    fclose(maps);
    return count;
}

static void trains_alone(struct rank *rank)
{
    size_t segments = count_segments();
    clearenv();
    shmccl_ddp *ddp;
    CHECK_OK(shmccl_ddp_init(SHMCCL_DDP_CPU, NULL, &ddp));
    size_t threads = count_threads();
    struct rank alone = *rank;
    alone.comm = shmccl_ddp_comm(ddp);
    struct toy toy = toy_wrap(&alone, toy_layers, TOY_SMALL_BUCKETS);
    toy_pass(&toy, 3);
    CHECK_GRADIENT(&toy, 0, 3);
    CHECK(count_threads() == threads, "a thread was started");
    CHECK(count_segments() == segments, "a segment was mapped");
    toy_destroy(&toy);
    shmccl_ddp_close(ddp);
}

Test(job, without_a_launcher_there_is_no_segment_and_no_worker)
{
    ranks_run((struct team){.size = 1, .without_comm = true}, trains_alone, NULL);
}

struct task {
    atomic_int *runs;
    const char *reason;
};

static const char *run_task(void *context)
{
    struct task *task = context;
    ++*task->runs;
    return task->reason;
}

static void runs_on_primary(struct rank *rank)
{
    shmccl_ddp *ddp;
    CHECK_OK(shmccl_ddp_init_comm(rank->comm, -1, &ddp));
    struct task task = {(atomic_int *)rank->argument, "the disk is full"};
    CHECK_ERROR(shmccl_ddp_on_primary(ddp, run_task, &task), SHMCCL_ERR_ABORTED, "the disk is full");
    CHECK(*task.runs == 1, "the task has run %d times", *task.runs);
    ranks_barrier();
    task.reason = rank->index == 0 ? NULL : "this is not the primary";
    CHECK_OK(shmccl_ddp_on_primary(ddp, run_task, &task));
    CHECK(*task.runs == 2, "two tasks have run %d times", *task.runs);
    shmccl_ddp_close(ddp);
}

Test(job, all_ranks_wait_for_the_primarys_task_hear_of_its_failure_and_go_on)
{
    for (int size = 1; size <= 3; size += 2)
        ranks_run((struct team){.size = size}, runs_on_primary, shared_memory(sizeof(atomic_int)));
}

static void broadcasts_bytes(struct rank *rank)
{
    static const size_t lengths[] = {0, 1, 3000001};
    static unsigned char message[3000001];
    for (size_t i = 0; i < sizeof message; i++)
        message[i] = i % 251;
    shmccl_ddp *ddp;
    CHECK_OK(shmccl_ddp_init_comm(rank->comm, -1, &ddp));
    bool primary = shmccl_ddp_is_primary(ddp);
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++) {
        void *bytes = primary ? message : NULL;
        size_t length = primary ? lengths[i] : 77;
        CHECK_OK(shmccl_ddp_broadcast(ddp, &bytes, &length));
        CHECK(length == lengths[i] && (length == 0 || memcmp(bytes, message, length) == 0), "%zu bytes",
              length);
        if (!primary)
            free(bytes);
    }
    CHECK_ERROR(shmccl_ddp_broadcast(ddp, &(void *){NULL}, &(size_t){5}), SHMCCL_ERR_ARGUMENT,
                "*bytes is NULL");
    shmccl_ddp_close(ddp);
}

Test(job, broadcasts_bytes_whose_length_only_the_primary_knows)
{
    for (int size = 1; size <= 3; size += 2)
        ranks_run((struct team){.size = size}, broadcasts_bytes, NULL);
}

static void sums_totals(struct rank *rank)
{
    shmccl_ddp *ddp;
    CHECK_OK(shmccl_ddp_init_comm(rank->comm, -1, &ddp));
    double loss = 1 + rank->index * 0x1p-40;
    uint64_t tokens = (UINT64_C(1) << 60) + rank->index;
    CHECK_ERROR(shmccl_ddp_totals(ddp, &loss, NULL), SHMCCL_ERR_ARGUMENT, "tokens is NULL");
    CHECK_OK(shmccl_ddp_totals(ddp, &loss, &tokens));
    CHECK(loss == 3 + 3 * 0x1p-40, "the loss is %a", loss);
    CHECK(tokens == (UINT64_C(3) << 60) + 3, "there are %" PRIu64 " tokens", tokens);
    shmccl_ddp_close(ddp);
}

Test(job, totals_keep_a_doubles_precision_and_count_exactly)
{
    ranks_run((struct team){.size = 3}, sums_totals, NULL);
}

static void forks_in_mid_pass(struct rank *rank)
{
    struct toy toy = toy_wrap(rank, toy_layers, TOY_SMALL_BUCKETS);
    toy_backward(&toy, 2, 1 + 2 * rank->index);
    pid_t child = fork();
    if (child == 0) {
        CHECK_ERROR(shmccl_ddp_finish(toy.model), SHMCCL_ERR_UNSUPPORTED, "forked");
        toy_destroy(&toy);
        _exit(0);
    }
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0, "the child ended with status %d", status);
    CHECK_OK(shmccl_ddp_finish(toy.model));
    CHECK_GRADIENT(&toy, 2, 2);
    toy_destroy(&toy);
}

Test(job, a_child_forked_in_mid_pass_gets_an_error_and_does_no_harm)
{
    ranks_run((struct team){.size = 2}, forks_in_mid_pass, NULL);
}
