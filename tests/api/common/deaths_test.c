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
#define TINY_BYTES 8
#define LARGE_BYTES (48 * KIB)
#define PIECES "piece=1K"
/* Long enough for the others to be asleep, as a rule. No test depends on that. */
#define LATE_SECONDS 0.05

struct scene {
    void (*vanish)(struct rank *rank);
    const char *words;
    size_t bytes;
    pid_t victim;
    double moment;
};

static void be_killed(struct rank *rank)
{
    (void)rank;
    raise(SIGKILL);
}

static void *note_life(void *moment)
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
        CHECK(pthread_create(&thread, NULL, note_life, &((struct scene *)rank->argument)->moment) == 0,
              "cannot start a thread");
    exit(EXIT_SUCCESS);
}

static void destroy_early(struct rank *rank)
{
    shmccl_comm_destroy(rank->comm);
    rank->comm = NULL;
}

static void check_lost(shmccl_status status, const struct scene *scene, int victim)
{
    char words[128];
    snprintf(words, sizeof words, "rank %d (pid %d) %s", victim, scene->victim, scene->words);
    CHECK_ERROR(status, SHMCCL_ERR_PEER_LOST, words);
    check_death_was_noticed_in_time(scene->moment);
}

/* Call it before the rank goes. */
static void announce_death(struct scene *scene, double moment)
{
    scene->victim = getpid();
    scene->moment = moment;
}

static void lose_a_rank(struct rank *rank)
{
    struct scene *scene = (struct scene *)rank->argument;
    CHECK_OK(try_sum(rank, rank->comm, scene->bytes));
    ranks_barrier();
    if (rank->index == VICTIM) {
        clock_sleep(LATE_SECONDS);
        announce_death(scene, clock_now());
        scene->vanish(rank);
        return;
    }
    check_lost(try_sum(rank, rank->comm, scene->bytes), scene, VICTIM);
    CHECK_ERROR(shmccl_comm_status(rank->comm), SHMCCL_ERR_PEER_LOST, "all_reduce #2 (");
    check_lost(shmccl_barrier(rank->comm), scene, VICTIM);
}

static void play(struct scene given, const char *settings, rank_function *body)
{
    struct scene *scene = shared_memory(sizeof *scene);
    *scene = given;
    survive_on_every_route((struct team){.size = SIZE, .settings = settings}, rank_bit(VICTIM), body, scene);
}

CASE(deaths, a_killed_rank_is_named_by_all_within_a_second)
{
    play((struct scene){be_killed, "died during", .bytes = TINY_BYTES}, "", lose_a_rank);
    play((struct scene){be_killed, "died during", .bytes = LARGE_BYTES}, PIECES, lose_a_rank);
    play((struct scene){be_killed, "died during", .bytes = LARGE_BYTES}, PIECES " algo=ring", lose_a_rank);
}

CASE_ON(deaths, a_rank_that_exits_without_destroy_is_named, "1x4090")
{
    play((struct scene){exit_without_destroy, "died during", .bytes = LARGE_BYTES}, PIECES, lose_a_rank);
}

CASE(deaths, a_rank_that_destroys_too_early_is_named)
{
    play((struct scene){destroy_early, "destroyed its communicator", .bytes = LARGE_BYTES}, PIECES,
         lose_a_rank);
}

static void lose_a_rank_amid_calls(struct rank *rank)
{
    struct scene *scene = (struct scene *)rank->argument;
    if (rank->index == VICTIM) {
        announce_death(scene, clock_now() + LATE_SECONDS);
        die_at(scene->moment);
    }
    shmccl_status status;
    while ((status = try_sum(rank, rank->comm, scene->bytes)) == SHMCCL_OK)
        continue;
    check_lost(status, scene, VICTIM);
}

CASE(deaths, a_death_in_the_middle_of_a_call_never_passes_for_success)
{
    play((struct scene){.words = "died during", .bytes = TINY_BYTES}, "", lose_a_rank_amid_calls);
    play((struct scene){.words = "died during", .bytes = LARGE_BYTES}, PIECES, lose_a_rank_amid_calls);
}

/* Ranks 0 and 1 share a part, in which they swap places; rank 2 has its own. */
static void lose_a_rank_of_a_part(struct rank *rank)
{
    struct scene *scene = (struct scene *)rank->argument;
    shmccl_comm *part;
    CHECK_OK(shmccl_comm_split(rank->comm, rank->index / 2, -rank->index, NULL, &part));
    CHECK_OK(try_attach(rank, part));
    ranks_barrier();
    if (rank->index == VICTIM) {
        announce_death(scene, clock_now());
        be_killed(rank);
    }
    if (rank->index == 0)
        check_lost(try_sum(rank, part, scene->bytes), scene, 0);
    check_lost(try_sum(rank, rank->comm, scene->bytes), scene, VICTIM);
    if (rank->index == 2)
        CHECK_OK(try_sum(rank, part, scene->bytes));
    shmccl_comm_destroy(part);
}

CASE(deaths, a_death_fails_the_subgroups_that_had_the_rank_and_no_others)
{
    play((struct scene){.words = "died during", .bytes = LARGE_BYTES}, PIECES, lose_a_rank_of_a_part);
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
    play((struct scene){be_killed, "died during", .bytes = LARGE_BYTES}, PIECES, carry_on_without);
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
    CHECK_ERROR(try_sum(rank, rank->comm, TINY_BYTES), SHMCCL_ERR_ABORTED, "called shmccl_comm_abort");
}

CASE(aborts, from_another_thread_end_the_waits_of_all_ranks)
{
    run_on_every_route("auto", (struct team){.size = SIZE, .settings = PIECES}, abort_from_another_thread,
                       NULL);
    run_on_every_route("auto", (struct team){.size = SIZE, .as_threads = true}, abort_from_another_thread,
                       NULL);
}

/* The root is gone before the others have read a byte, or at least some ticks of their monitors before. */
static void broadcast_and_leave(struct rank *rank)
{
    const struct scene *scene = rank->argument;
    struct trial *trial = trial_prepare(
        rank, (struct call){BROADCAST, SHMCCL_UINT8, .count = scene->bytes, .root = VICTIM, .seed = 1});
    if (rank->index != VICTIM)
        clock_sleep(LATE_SECONDS * rank->index);
    CHECK_OK(trial_issue(trial, rank->stream));
    if (rank->index == VICTIM) {
        CHECK_OK(shmccl_comm_synchronize(rank->comm, rank->stream));
        scene->vanish(rank);
    } else {
        clock_sleep(LATE_SECONDS);
        trial_verify(trial, rank->stream);
        CHECK_OK(shmccl_comm_status(rank->comm));
    }
    trial_free(trial);
}

CASE(departures, a_root_that_leaves_at_once_does_not_fail_its_readers)
{
    play((struct scene){destroy_early, .bytes = TINY_BYTES}, "", broadcast_and_leave);
    play((struct scene){destroy_early, .bytes = LARGE_BYTES}, "", broadcast_and_leave);
    play((struct scene){exit_without_destroy, .bytes = LARGE_BYTES}, "algo=ring", broadcast_and_leave);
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
