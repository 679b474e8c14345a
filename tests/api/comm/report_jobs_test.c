/* A job gets one report, whatever its communicators are and however it ends. */
#include "api/common/cases.h"
#include "api/common/reports.h"
#include "support/injected_fault.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

#define REPORT "report=json"
#define BYTES 400

static void expect_job(const struct outcome *outcome, int sums, size_t ranks)
{
    json_t *report = report_in_log(outcome);
    expect_calls(report, "all_reduce", "host", BYTES, sums);
    cr_assert_eq(json_array_size(json_object_get(report, "ranks")), ranks, "%s", outcome->log);
    json_decref(report);
}

static shmccl_comm *init_pair(const struct rank *rank, const char *name, int pair, int place)
{
    shmccl_comm *comm;
    CHECK_OK(shmccl_comm_init(FORMAT("%s-%s%d", rank->job, name, pair), place, 2, rank->config, &comm));
    return comm;
}

static void split_and_init_again(struct rank *rank)
{
    shmccl_comm *half;
    CHECK_OK(try_sum(rank, rank->comm, BYTES));
    CHECK_OK(shmccl_comm_split(rank->comm, rank->index / 2, 0, NULL, &half));
    CHECK_OK(try_sum(rank, half, BYTES));
    shmccl_comm *across = init_pair(rank, "across", rank->index % 2, rank->index / 2);
    shmccl_comm_destroy(rank->comm);
    shmccl_comm_destroy(half);
    rank->comm = across;
    /* The profile lies in the file of a communicator that is gone. */
    if (rank->index == 3)
        json_decref(await_waiting("all_reduce", "host", BYTES, 0.1));
    CHECK_OK(try_sum(rank, across, BYTES));
}

Test(report_jobs, subgroups_and_later_inits_share_one_report)
{
    expect_job(ranks_run((struct team){4, .settings = REPORT}, split_and_init_again, NULL), 5, 4);
    expect_job(ranks_run((struct team){4, REPORT, .as_threads = true}, split_and_init_again, NULL), 5, 4);
}

static void set_launcher_variables(struct rank *rank)
{
    setenv("RANK", FORMAT("%d", rank->index), 1);
    setenv("LOCAL_RANK", FORMAT("%d", rank->index), 1);
    setenv("WORLD_SIZE", "4", 1);
    setenv("LOCAL_WORLD_SIZE", "4", 1);
    setenv("MASTER_ADDR", "localhost", 1);
    setenv("MASTER_PORT", "1", 1);
}

/* Rank 0 waits for 1, which waits for 2, which waits for 3. Each pair has a communicator of its own. */
static void wait_in_a_chain(struct rank *rank)
{
    shmccl_comm *outer = init_pair(rank, "outer", rank->index / 2, rank->index % 2);
    bool is_inner = rank->index == 1 || rank->index == 2;
    shmccl_comm *inner = is_inner ? init_pair(rank, "inner", 0, rank->index - 1) : NULL;
    ranks_barrier();
    if (rank->index == 3)
        json_decref(await_waiting("all_reduce", "host", BYTES, 1));
    if (rank->index >= 2)
        CHECK_OK(try_sum(rank, outer, BYTES));
    if (is_inner)
        CHECK_OK(try_sum(rank, inner, BYTES));
    if (rank->index < 2)
        CHECK_OK(try_sum(rank, outer, BYTES));
    shmccl_comm_destroy(inner);
    shmccl_comm_destroy(outer);
}

Test(report_jobs, pairs_without_a_world_share_one_report_that_blames_the_end_of_a_chain)
{
    struct team team = {4, REPORT, .without_comm = true, .before = set_launcher_variables};
    const struct outcome *outcome = ranks_run(team, wait_in_a_chain, NULL);
    expect_job(outcome, 3, 4);
    json_t *report = report_in_log(outcome);
    cr_assert_eq(report_late_most(report), 3, "%s", outcome->log);
    cr_assert_str_eq(json_string_value(json_object_get(report, "verdict")), "straggler", "%s", outcome->log);
    json_decref(report);
}

/* Rank 0 is in no communicator with the profile that ranks 1 and 2 make last, and outlasts them. */
static void outlast_the_others(struct rank *rank)
{
    shmccl_comm *outer = init_pair(rank, "outer", rank->index / 2, rank->index % 2);
    if (rank->index == 1 || rank->index == 2)
        shmccl_comm_destroy(init_pair(rank, "inner", 0, rank->index - 1));
    ranks_barrier();
    CHECK_OK(shmccl_comm_init(rank->job, 0, 1, rank->config, &rank->comm));
    CHECK_OK(try_sum(rank, outer, BYTES));
    shmccl_comm_destroy(outer);
    ranks_barrier();
    if (rank->index > 0) {
        shmccl_comm_destroy(rank->comm);
        rank->comm = NULL;
    }
    ranks_barrier();
    if (rank->index == 0)
        CHECK_OK(try_sum(rank, rank->comm, BYTES));
}

Test(report_jobs, waits_for_a_rank_that_is_connected_only_through_others)
{
    expect_job(ranks_run((struct team){4, REPORT, .without_comm = true}, outlast_the_others, NULL), 3, 4);
}

enum ending {
    ALL_EXIT,
    ALL_ABORT,
    ONE_IS_KILLED,
    ONE_VANISHES_AFTER_ITS_LAST_CALL,
    ONE_FAILS_AND_THE_REST_ARE_KILLED,
    ENDINGS
};

static void end_in_some_way(struct rank *rank)
{
    enum ending ending = *(const enum ending *)rank->argument;
    pid_t first = getpid();
    CHECK_OK(shmccl_broadcast(&first, &first, 1, SHMCCL_INT32, 0, rank->comm, SHMCCL_HOST));
    CHECK_OK(try_sum(rank, rank->comm, BYTES));
    ranks_barrier();
    if (ending == ALL_EXIT)
        exit(EXIT_SUCCESS);
    if (ending == ALL_ABORT) {
        shmccl_comm_abort(rank->comm);
    } else if (rank->index == 0 && ending == ONE_FAILS_AND_THE_REST_ARE_KILLED) {
        shmccl_comm_destroy(rank->comm);
        exit(EXIT_FAILURE);
    } else if (rank->index == 0 && ending == ONE_IS_KILLED) {
        raise(SIGKILL);
    } else if (rank->index == 0) {
        _exit(EXIT_SUCCESS);
    } else if (ending == ONE_IS_KILLED) {
        CHECK_ERROR(shmccl_barrier(rank->comm), SHMCCL_ERR_PEER_LOST, "rank 0");
    } else {
        while (kill(first, 0) == 0)
            usleep(1000);
        if (ending == ONE_FAILS_AND_THE_REST_ARE_KILLED)
            raise(SIGKILL);
    }
}

Test(report_jobs, is_printed_once_however_the_job_ends)
{
    for (enum ending ending = 0; ending < ENDINGS; ending++)
        expect_job(ranks_survive((struct team){3, .settings = REPORT}, 7, end_in_some_way, &ending), 1, 3);
}

static void fork_a_child_that_exits(struct rank *rank)
{
    CHECK_OK(try_sum(rank, rank->comm, BYTES));
    pid_t child = fork_dependent();
    if (child == 0)
        exit(EXIT_FAILURE);
    reap(child);
    CHECK_OK(try_sum(rank, rank->comm, BYTES));
}

Test(report_jobs, a_forked_child_does_not_end_the_job)
{
    expect_job(ranks_run((struct team){2, .settings = REPORT}, fork_a_child_that_exits, NULL), 2, 2);
}

static void run_two_jobs(struct rank *rank)
{
    struct resource_counts before = {0};
    for (int job = 0; job < 2; job++) {
        CHECK_OK(try_join(rank));
        CHECK_OK(try_sum(rank, rank->comm, BYTES));
        shmccl_comm_destroy(rank->comm);
        rank->comm = NULL;
        before = job == 0 ? count_resources() : before;
    }
    check_no_leak(before);
}

Test(report_jobs, one_after_another_each_get_a_table_and_leak_nothing)
{
    const char *log = ranks_run((struct team){1, "report=1", .without_comm = true}, run_two_jobs, NULL)->log;
    cr_assert_eq(count_in(log, "shmccl report: 1 rank, "), 2, "%s", log);
    cr_assert_eq(count_in(log, "\n  all_reduce     host  <= 16 KiB          1       400 B "), 2, "%s", log);
    cr_assert_eq(count_in(log, "\n  advice: "), 2, "%s", log);
}

static void show_the_table(struct rank *rank)
{
    if (rank->index == 1) {
        json_decref(await_waiting("barrier", "host", 0, 0.2));
        char *text = status_text("");
        CHECK(count_in(text, "\nshmccl report: 2 ranks, ") == 1 && strstr(text, "\n  barrier        host ") &&
                  strstr(text, FORMAT("\n  late most: rank 1 (pid %d), the cause of 100%% ", getpid())) &&
                  strstr(text, "\n  advice: the ranks wait for rank 1 "),
              "%s", text);
        free(text);
    }
    CHECK_OK(shmccl_barrier(rank->comm));
}

Test(report_jobs, status_shows_the_table_while_the_job_runs)
{
    ranks_run((struct team){2, .settings = "report=on"}, show_the_table, NULL);
}

static void leave_a_receive_open(struct rank *rank)
{
    char byte = 0;
    shmccl_request *request = NULL;
    if (rank->index == 0)
        CHECK_OK(shmccl_irecv(&byte, 1, SHMCCL_INT8, 1, 0, rank->comm, &request));
    if (rank->index == 1) {
        json_t *report = await_waiting("barrier", "host", 0, 0.1);
        struct report_row row = report_row(report, "recv", "host", 1);
        CHECK(row.calls == 1 && row.waiting == 0 && row.moving == 0, "%s", json_dumps(report, 0));
        json_decref(report);
    }
    CHECK_OK(shmccl_barrier(rank->comm));
    if (rank->index == 0) {
        CHECK_OK(shmccl_request_wait(request));
    } else {
        json_decref(await_waiting("recv", "host", 1, 0.1));
        CHECK_OK(shmccl_send(&byte, 1, SHMCCL_INT8, 0, rank->comm, SHMCCL_HOST));
    }
}

Test(report_jobs, a_request_counts_as_waiting_only_while_a_thread_waits_for_it)
{
    ranks_run((struct team){2, .settings = REPORT}, leave_a_receive_open, NULL);
}

static void differ_in_the_setting(struct rank *rank)
{
    setenv("SHMCCL_REPORT", "maybe", 1);
    REFUSED(try_join(rank), "SHMCCL_REPORT is \"maybe\", but it takes off, on or json");
    setenv("SHMCCL_REPORT", rank->index == 0 ? "on" : "0", 1);
    CHECK_ERROR(try_join(rank), SHMCCL_ERR_MISMATCH, "SHMCCL_REPORT is on on rank 0 but off on rank 1");
}

Test(report_jobs, ranks_that_differ_in_the_setting_are_told_so)
{
    ranks_run((struct team){2, .without_comm = true}, differ_in_the_setting, NULL);
}
