/* Ranks that die, leave or abort while the others need them. */
#include "api/common/cases.h"
#include "base/clock.h"
#include "support/injected_fault.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define SIZE 3
#define VICTIM 1
#define SMALL_BYTES 8
#define LARGE_BYTES (48 * KIB)
#define CHUNKS "piece=1K"
/* Long enough for the others to be asleep, as a rule. No test depends on that. */
#define LATE_SECONDS 0.05

struct scenario {
    void (*leave)(struct rank *rank);
    const char *words;
    size_t bytes;
    pid_t victim;
    double moment;
};

static void kill_self(struct rank *rank)
{
    (void)rank;
    raise(SIGKILL);
}

static void *keep_recording_time(void *moment)
{
    for (;; clock_sleep(0.01))
        *(volatile double *)moment = clock_now();
    return NULL;
}

/* A real driver's exit handlers take their time, and the rank has not died until they are done. */
static void exit_without_destroy(struct rank *rank)
{
    pthread_t thread;
    if (rank->device)
        CHECK(pthread_create(&thread, NULL, keep_recording_time,
                             &((struct scenario *)rank->argument)->moment) == 0,
              "cannot start a thread");
    exit(EXIT_SUCCESS);
}

static void destroy_early(struct rank *rank)
{
    shmccl_comm_destroy(rank->comm);
    rank->comm = NULL;
}

static void check_lost(shmccl_status status, const struct scenario *scenario, int victim)
{
    char words[128];
    snprintf(words, sizeof words, "rank %d (pid %d) %s", victim, scenario->victim, scenario->words);
    CHECK_ERROR(status, SHMCCL_ERR_PEER_LOST, words);
    check_death_was_noticed_in_time(scenario->moment);
}

/* The victim calls this before it dies or leaves. */
static void announce_death(struct scenario *scenario, double moment)
{
    scenario->victim = getpid();
    scenario->moment = moment;
}

static void lose_a_rank(struct rank *rank)
{
    struct scenario *scenario = (struct scenario *)rank->argument;
    CHECK_OK(try_sum(rank, rank->comm, scenario->bytes));
    ranks_barrier();
    if (rank->index == VICTIM) {
        clock_sleep(LATE_SECONDS);
        announce_death(scenario, clock_now());
        scenario->leave(rank);
        return;
    }
    check_lost(try_sum(rank, rank->comm, scenario->bytes), scenario, VICTIM);
    CHECK_ERROR(shmccl_comm_status(rank->comm), SHMCCL_ERR_PEER_LOST, "all_reduce #2 (");
    check_lost(shmccl_barrier(rank->comm), scenario, VICTIM);
}

static void run_scenario(struct scenario given, const char *settings, rank_function *body)
{
    struct scenario *scenario = shared_memory(sizeof *scenario);
    *scenario = given;
    survive_on_every_route((struct team){.size = SIZE, .settings = settings}, rank_bit(VICTIM), body,
                           scenario);
}

CASE(deaths, a_killed_rank_is_named_by_all_within_a_second)
{
    run_scenario((struct scenario){kill_self, "died during", .bytes = SMALL_BYTES}, "", lose_a_rank);
    run_scenario((struct scenario){kill_self, "died during", .bytes = LARGE_BYTES}, CHUNKS, lose_a_rank);
    run_scenario((struct scenario){kill_self, "died during", .bytes = LARGE_BYTES}, CHUNKS " algo=ring",
                 lose_a_rank);
}

CASE_ON(deaths, a_rank_that_exits_without_destroy_is_named, "1x4090")
{
    run_scenario((struct scenario){exit_without_destroy, "died during", .bytes = LARGE_BYTES}, CHUNKS,
                 lose_a_rank);
}

CASE(deaths, a_rank_that_destroys_too_early_is_named)
{
    run_scenario((struct scenario){destroy_early, "destroyed its communicator", .bytes = LARGE_BYTES}, CHUNKS,
                 lose_a_rank);
}

static void lose_a_rank_amid_calls(struct rank *rank)
{
    struct scenario *scenario = (struct scenario *)rank->argument;
    if (rank->index == VICTIM) {
        announce_death(scenario, clock_now() + LATE_SECONDS);
        die_at(scenario->moment);
    }
    shmccl_status status;
    while ((status = try_sum(rank, rank->comm, scenario->bytes)) == SHMCCL_OK)
        continue;
    check_lost(status, scenario, VICTIM);
}

CASE(deaths, a_death_in_the_middle_of_a_call_never_passes_for_success)
{
    run_scenario((struct scenario){.words = "died during", .bytes = SMALL_BYTES}, "", lose_a_rank_amid_calls);
    run_scenario((struct scenario){.words = "died during", .bytes = LARGE_BYTES}, CHUNKS,
                 lose_a_rank_amid_calls);
}

/* Ranks 0 and 1 share a subgroup, in reverse order; rank 2 has its own. */
static void lose_a_rank_of_a_subgroup(struct rank *rank)
{
    struct scenario *scenario = (struct scenario *)rank->argument;
    shmccl_comm *subgroup;
    CHECK_OK(shmccl_comm_split(rank->comm, rank->index / 2, -rank->index, NULL, &subgroup));
    CHECK_OK(try_attach(rank, subgroup));
    ranks_barrier();
    if (rank->index == VICTIM) {
        announce_death(scenario, clock_now());
        kill_self(rank);
    }
    if (rank->index == 0)
        check_lost(try_sum(rank, subgroup, scenario->bytes), scenario, 0);
    check_lost(try_sum(rank, rank->comm, scenario->bytes), scenario, VICTIM);
    if (rank->index == 2)
        CHECK_OK(try_sum(rank, subgroup, scenario->bytes));
    shmccl_comm_destroy(subgroup);
}

CASE(deaths, a_death_fails_the_subgroups_that_had_the_rank_and_no_others)
{
    run_scenario((struct scenario){.words = "died during", .bytes = LARGE_BYTES}, CHUNKS,
                 lose_a_rank_of_a_subgroup);
}

static void carry_on_without(struct rank *rank)
{
    lose_a_rank(rank);
    destroy_early(rank);
    rank->index -= rank->index > VICTIM;
    rank->size--;
    CHECK_OK(try_join(rank));
    check_each_collective(rank);
}

CASE(deaths, the_survivors_form_a_new_communicator_and_go_on)
{
    run_scenario((struct scenario){kill_self, "died during", .bytes = LARGE_BYTES}, CHUNKS, carry_on_without);
}

static void *abort_soon(void *comm)
{
    clock_sleep(LATE_SECONDS);
    shmccl_comm_abort(comm);
    return NULL;
}

/* The last rank never makes the call, so only the abort can end it. */
static void abort_from_another_thread(struct rank *rank)
{
    pthread_t thread;
    bool aborts = rank->index == 0;
    ranks_barrier();
    CHECK(!aborts || pthread_create(&thread, NULL, abort_soon, rank->comm) == 0, "cannot start a thread");
    if (rank->index < rank->size - 1)
        CHECK_ERROR(try_sum(rank, rank->comm, LARGE_BYTES), SHMCCL_ERR_ABORTED, "rank 0 (pid");
    if (aborts)
        pthread_join(thread, NULL);
    ranks_barrier();
    CHECK_ERROR(try_sum(rank, rank->comm, SMALL_BYTES), SHMCCL_ERR_ABORTED, "called shmccl_comm_abort");
}

CASE(aborts, from_another_thread_end_the_waits_of_all_ranks)
{
    run_on_every_route("auto", (struct team){.size = SIZE, .settings = CHUNKS}, abort_from_another_thread,
                       NULL);
    run_on_every_route("auto", (struct team){.size = SIZE, .as_threads = true}, abort_from_another_thread,
                       NULL);
}

/* The root is gone before the others have read a byte, or at least some ticks of their monitors before. */
static void broadcast_and_leave(struct rank *rank)
{
    const struct scenario *scenario = rank->argument;
    struct trial *trial = trial_prepare(
        rank, (struct call){BROADCAST, SHMCCL_UINT8, .count = scenario->bytes, .root = VICTIM, .seed = 1});
    if (rank->index != VICTIM)
        clock_sleep(LATE_SECONDS * rank->index);
    CHECK_OK(trial_issue(trial, rank->stream));
    if (rank->index == VICTIM) {
        CHECK_OK(shmccl_comm_synchronize(rank->comm, rank->stream));
        scenario->leave(rank);
    } else {
        clock_sleep(LATE_SECONDS);
        trial_verify(trial, rank->stream);
        CHECK_OK(shmccl_comm_status(rank->comm));
    }
    trial_free(trial);
}

CASE(departures, a_root_that_leaves_at_once_does_not_fail_its_readers)
{
    run_scenario((struct scenario){destroy_early, .bytes = SMALL_BYTES}, "", broadcast_and_leave);
    run_scenario((struct scenario){destroy_early, .bytes = LARGE_BYTES}, "", broadcast_and_leave);
    run_scenario((struct scenario){exit_without_destroy, .bytes = LARGE_BYTES}, "algo=ring",
                 broadcast_and_leave);
}

/* Each waits outside the library while another destroys, so a destroy that needed its peers would hang. */
static void destroy_in_turn(struct rank *rank)
{
    const int *first = rank->argument;
    check_usable(rank);
    for (int turn = 0; turn < rank->size; turn++) {
        if (rank->index == (*first + turn) % rank->size)
            destroy_early(rank);
        ranks_barrier();
    }
}

CASE(departures, destroy_waits_for_no_peer)
{
    for (int first = 0; first < SIZE; first++)
        run_plan("auto", "auto", (struct team){.size = SIZE}, destroy_in_turn, &first);
}
