/* `shmccl status`, run by one rank while the others wait for it. */
#include "api/common/cases.h"
#include "base/clock.h"
#include "support/injected_fault.h"
#include "support/shell.h"

#include <jansson.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BYTES 400

struct printed {
    char text[16384];
};

static struct printed run_status_of(const char *options, pid_t process)
{
    char command[512];
    struct printed printed = {""};
    snprintf(command, sizeof command, "'%s/shmccl' status %s %d", program_folder(), options, process);
    FILE *output = popen(command, "re");
    CHECK(output && fread(printed.text, 1, sizeof printed.text - 1, output) > 0 && pclose(output) == 0,
          "%s failed", command);
    return printed;
}

/* The ranks' parent stands for their launcher. */
static struct printed run_status(const char *options)
{
    return run_status_of(options, getppid());
}

static struct printed await_status(const char *words)
{
    struct printed printed;
    for (int attempt = 0; !strstr((printed = run_status("")).text, words); attempt++) {
        CHECK(attempt < 300, "\"%s\" never came:\n%s", words, printed.text);
        clock_sleep(0.02);
    }
    return printed;
}

static void check_says(const struct printed *printed, const char *words)
{
    CHECK(strstr(printed->text, words), "\"%s\" is missing:\n%s", words, printed->text);
}

static void check_json(const struct rank *rank)
{
    struct printed printed = run_status("--json");
    json_t *document = json_loads(printed.text, 0, NULL);
    const char *job = "";
    const char *state = "";
    int straggler = -1;
    int awaited = -1;
    int pid = -1;
    double seconds = 0;
    CHECK(json_unpack(document, "[{ss sn s[i!] s[{ss s{sf s[i!]}} {si sn}!]}!]", "job", &job, "failure",
                      "stragglers", &straggler, "ranks", "state", &state, "wait", "seconds", &seconds, "for",
                      &awaited, "pid", &pid, "wait") == 0 &&
              strcmp(job, rank->job) == 0 && straggler == 1 && strcmp(state, "waiting") == 0 && seconds > 0 &&
              awaited == 1 && pid == getpid(),
          "%s", printed.text);
    json_decref(document);
}

static void show_status_while_late(struct rank *rank)
{
    CHECK_OK(shmccl_barrier_named(rank->comm, "caf\xc3\xa9\x1b"));
    CHECK_OK(try_sum(rank, rank->comm, BYTES));
    if (rank->index == 1) {
        char words[128];

        /* A wait that has ended is still shown for a few ticks, and this rank may have had one. */
        await_status(ON_GPU ? "for rank 1 in stream all_reduce #2 (200 x int32, sum)\n"
                            : "for rank 1 in all_reduce #3 (200 x int32, sum)\n");
        struct printed printed = await_status("held up by rank 1\n");
        snprintf(words, sizeof words, "rank 1, pid %d%s", getpid(), ON_GPU ? ", GPU " : ": running\n");
        check_says(&printed, words);
        check_says(&printed, "finished barrier #1 (\"caf\xc3\xa9?\")\n");
        check_says(&printed, ON_GPU ? "finished stream all_reduce #1 (100" : "finished all_reduce #2 (100");
        check_says(&printed, ON_GPU ? "began    stream all_reduce #2 (200" : "began    all_reduce #3 (200");

        check_json(rank);
    }
    CHECK_OK(try_sum(rank, rank->comm, 2 * BYTES));
}

CASE(status, shows_calls_waits_and_the_straggler_and_the_job_goes_on)
{
    run_plan("auto", "auto", (struct team){.size = 2}, show_status_while_late, NULL);
}

static void *time_out_on_cue(void *argument)
{
    const struct rank *rank = argument;
    while (!*(const atomic_bool *)rank->argument)
        clock_sleep(0.01);
    CHECK_OK(shmccl_comm_set_timeout(rank->comm, 1e-3));
    return NULL;
}

/* The last error must contain the printed text from `opening` up to `closing`. */
static void check_error_contains(const struct printed *printed, const char *opening, const char *closing)
{
    const char *start = strstr(printed->text, opening);
    const char *end = start ? strstr(start, closing) : NULL;
    const char *error = shmccl_last_error();
    CHECK(end && memmem(error, strlen(error), start, (size_t)(end - start)), "%s\nlacks \"%s\" of\n%s", error,
          opening, printed->text);
}

static void straggle(struct rank *rank)
{
    await_status("for rank 2 in recv");
    await_status("for ranks 1 and 2 in barrier");
    struct printed printed = await_status("sum)\n  held up by rank 2\n");
    *(atomic_bool *)rank->argument = true;
    while (shmccl_comm_status(rank->comm) == SHMCCL_OK)
        clock_sleep(0.01);
    check_error_contains(&printed, "\n  rank 2, pid", "\n  held up");
    check_error_contains(&printed, "\n  rank 1, pid", "\n    waited");
}

/* Rank 0 waits for both others, and rank 1 for a message from rank 2. */
static void time_out_behind_a_straggler(struct rank *rank)
{
    int value;
    pthread_t thread;
    CHECK_OK(try_sum(rank, rank->comm, BYTES));
    if (rank->index == 0) {
        CHECK(pthread_create(&thread, NULL, time_out_on_cue, rank) == 0, "cannot start a thread");
        CHECK_ERROR(shmccl_barrier(rank->comm), SHMCCL_ERR_TIMEOUT, "rank 0 timed out");
        pthread_join(thread, NULL);
    } else if (rank->index == 1) {
        CHECK_ERROR(shmccl_recv(&value, 1, SHMCCL_INT32, 2, rank->comm, SHMCCL_HOST), SHMCCL_ERR_TIMEOUT,
                    NULL);
    } else {
        straggle(rank);
    }
    CHECK_ERROR(shmccl_comm_status(rank->comm), SHMCCL_ERR_TIMEOUT,
                " s for rank 2 in recv (1 x int32, from rank 2)\n  held up by rank 2");
}

CASE(status, and_a_timeout_give_the_same_report_of_the_straggler_and_of_those_behind_it)
{
    run_plan("auto", "auto", (struct team){.size = 3}, time_out_behind_a_straggler,
             shared_memory(sizeof(atomic_bool)));
}

#if !ON_GPU

static void show_a_stopped_rank(struct rank *rank)
{
    shmccl_comm *subgroup;
    pid_t pids[3];
    CHECK_OK(shmccl_all_gather(&(pid_t){getpid()}, pids, 1, SHMCCL_INT32, rank->comm, SHMCCL_HOST));
    CHECK_OK(shmccl_comm_split(rank->comm, rank->index < 2 ? 0 : SHMCCL_NO_COLOR, 0, NULL, &subgroup));
    if (rank->index == 1)
        raise(SIGSTOP);
    if (subgroup) {
        CHECK_OK(shmccl_barrier(subgroup));
        shmccl_comm_destroy(subgroup);
    } else {
        await_state(pids[1], 'T');
        struct printed printed = await_status("for rank 1 in barrier #1\n");
        check_says(&printed, "subgroup of job");
        check_says(&printed, ": stopped\n");
        kill(pids[1], SIGCONT);
    }
    CHECK_OK(shmccl_barrier(rank->comm));
    struct printed printed = run_status("");
    CHECK(!strstr(printed.text, "\nsubgroup"), "a destroyed subgroup is shown:\n%s", printed.text);
}

Test(status, shows_subgroups_and_stopped_ranks)
{
    ranks_run((struct team){.size = 3}, show_a_stopped_rank, NULL);
}

/* The shell opens the job's file as another `shmccl status` does, and then asks for its own jobs. */
static void read_the_file_and_ask(struct rank *rank)
{
    const char *command = FORMAT("for link in /proc/%d/fd/*; do case $(readlink $link) in *shmccl*) "
                                 "exec 9<$link;; esac; done; test -r /proc/$$/fd/9 && "
                                 "! '%s/shmccl' status $$ 2>&1 | grep -qF '%s'",
                                 getpid(), program_folder(), rank->job);
    CHECK(system(command) == 0, "the job is shown");
    CHECK_OK(shmccl_barrier(rank->comm));
}

Test(status, does_not_take_a_process_that_only_reads_a_job_for_one_of_its_ranks)
{
    ranks_run((struct team){.size = 2}, read_the_file_and_ask, NULL);
}

/* As PyTorch does, ranks 1 and 2 make a group by a name of its own. Rank 0 is no member. */
static void show_a_group_with_its_own_name(struct rank *rank)
{
    shmccl_comm *group = NULL;
    const char *name = FORMAT("%s.group", rank->job);
    if (rank->index > 0)
        CHECK_OK(shmccl_comm_init(name, rank->index - 1, 2, NULL, &group));
    if (rank->index == 1)
        CHECK_OK(shmccl_barrier(group));
    if (rank->index == 2)
        CHECK_OK(shmccl_recv(&(int){0}, 1, SHMCCL_INT32, 0, rank->comm, SHMCCL_HOST));
    if (rank->index == 0) {
        await_status(FORMAT(" s in barrier #1 on job \"%s\"\n", name));
        struct printed printed = run_status_of("", getpid());
        check_says(&printed, FORMAT("\"%s\", a group of job \"%s\", 2 ranks", name, rank->job));
        printed = run_status("--json");
        check_says(&printed, FORMAT("\"on\": \"job \\\"%s\\\"\"", name));
        CHECK_OK(shmccl_send(&(int){0}, 1, SHMCCL_INT32, 2, rank->comm, SHMCCL_HOST));
    }
    if (rank->index == 2)
        CHECK_OK(shmccl_barrier(group));
    shmccl_comm_destroy(group);
}

Test(status, shows_a_job_with_all_its_groups_and_waits_across_them)
{
    ranks_run((struct team){.size = 3}, show_a_group_with_its_own_name, NULL);
}

static void show_status_before_and_after(struct rank *rank)
{
    if (rank->index == 1) {
        struct printed printed = await_status("for rank 1 in the rendezvous of job");
        check_says(&printed, "rank 1: absent\n");
    }
    CHECK_OK(shmccl_comm_init(rank->job, rank->index, rank->size, NULL, &rank->comm));
    ranks_barrier();
    if (rank->index == 0)
        raise(SIGKILL);
    CHECK_ERROR(shmccl_barrier(rank->comm), SHMCCL_ERR_PEER_LOST, "rank 0");
    struct printed printed = run_status("");
    check_says(&printed, ": dead\n");
    check_says(&printed, shmccl_last_error());
    shmccl_comm_destroy(rank->comm);
    rank->comm = NULL;
    await_status("nor its descendants are in a job");
}

Test(status, shows_a_rendezvous_a_failure_and_then_nothing)
{
    ranks_survive((struct team){.size = 2, .without_comm = true}, rank_bit(0), show_status_before_and_after,
                  NULL);
}

#endif
