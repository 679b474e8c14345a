/* `shmccl status`, run by one rank while the others wait for it. */
#include "base/clock.h"
#include "common/cases.h"
#include "support/mishap.h"

#include <jansson.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define BYTES 400

struct printed {
    char text[16384];
};

/* The ranks' parent stands for their launcher. */
static struct printed run_status(const char *options)
{
    char command[512];
    struct printed printed = {""};
    snprintf(command, sizeof command, "'" PROGRAM_FOLDER "/shmccl' status %s %d", options, getppid());
    FILE *output = popen(command, "re");
    CHECK(output && fread(printed.text, 1, sizeof printed.text - 1, output) > 0 && pclose(output) == 0,
          "%s failed", command);
    return printed;
}

static struct printed await_status(const char *words)
{
    struct printed printed;
    for (int look = 0; !strstr((printed = run_status("")).text, words); look++) {
        CHECK(look < 300, "\"%s\" never came:\n%s", words, printed.text);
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

static void look_while_late(struct rank *rank)
{
    CHECK_OK(shmccl_barrier_named(rank->comm, "caf\xc3\xa9\x1b"));
    CHECK_OK(try_sum(rank, rank->comm, BYTES));
    if (rank->index == 1) {
        char words[128];

        /* A wait that has ended stays on show for a few ticks, and this rank may have had one. */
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
    run_plan("auto", "auto", (struct team){.size = 2}, look_while_late, NULL);
}

#if !ON_GPU

static void look_at_a_stopped_rank(struct rank *rank)
{
    shmccl_comm *part;
    pid_t pids[3];
    CHECK_OK(shmccl_all_gather(&(pid_t){getpid()}, pids, 1, SHMCCL_INT32, rank->comm, SHMCCL_HOST));
    CHECK_OK(shmccl_comm_split(rank->comm, rank->index < 2 ? 0 : SHMCCL_NO_COLOR, 0, NULL, &part));
    if (rank->index == 1)
        raise(SIGSTOP);
    if (part) {
        CHECK_OK(shmccl_barrier(part));
        shmccl_comm_destroy(part);
    } else {
        await_state(pids[1], 'T');
        struct printed printed = await_status("for rank 1 in barrier #1\n");
        check_says(&printed, "subgroup of job");
        check_says(&printed, ": stopped\n");
        kill(pids[1], SIGCONT);
    }
    CHECK_OK(shmccl_barrier(rank->comm));
    CHECK(!strstr(run_status("").text, "subgroup"), "a destroyed subgroup is shown");
}

Test(status, shows_subgroups_and_stopped_ranks)
{
    ranks_run((struct team){.size = 3}, look_at_a_stopped_rank, NULL);
}

static void look_before_and_after(struct rank *rank)
{
    if (rank->index == 1) {
        struct printed printed = await_status("for rank 1 in the rendezvous of job");
        check_says(&printed, "rank 1: absent\n");
    }
    CHECK_OK(shmccl_comm_init(rank->job, rank->index, rank->size, NULL, &rank->comm));
    ranks_meet();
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
    ranks_survive((struct team){.size = 2, .without_comm = true}, rank_bit(0), look_before_and_after, NULL);
}

#endif
