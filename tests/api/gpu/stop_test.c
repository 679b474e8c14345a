/* SHMCCL_ON_FAILURE=stop: work behind a failed call does not run, and a program that ignores that ends. */
#include "api/common/cases.h"
#include "api/gpu/capture.h"
#include "base/clock.h"
#include "support/injected_fault.h"
#include "support/test_message.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define STOP "on_failure=stop shared_gpu=spin "
#define VICTIM 1
#define CAUSE "the communicator has failed: "
#define ENDING "ending the process with status 1"
#define A_WHILE 0.15
#define LL_SUM ((struct call){ALL_REDUCE, SHMCCL_INT32, SHMCCL_SUM, .count = 7})

/* A byte of pinned memory that the work behind a call sets. */
static volatile char *make_marker(const struct rank *rank)
{
    volatile char *marker = device_allocate(rank->device, MEMORY_PINNED, 1);
    *marker = 0;
    return marker;
}

static void enqueue_marker(volatile char *marker, cudaStream_t stream)
{
    CHECK_CUDA(cudaMemsetAsync((char *)marker, 1, 1, stream));
}

static void await_failure(const shmccl_comm *comm)
{
    while (shmccl_comm_status(comm) == SHMCCL_OK)
        clock_sleep(1e-3);
}

static void check_held(volatile char *marker, cudaStream_t stream, double seconds)
{
    for (double end = clock_now() + seconds; clock_now() < end; clock_sleep(5e-3))
        CHECK(cudaStreamQuery(stream) == cudaErrorNotReady && !*marker, "the work behind the call has run");
}

static void check_released(volatile char *marker, cudaStream_t stream)
{
    CHECK_CUDA(cudaStreamSynchronize(stream));
    CHECK(*marker, "the work behind the call is lost");
}

/* ---- Every kind of call, made before the failure or after it ---- */

enum kind {
    SMALL,
    LARGE,
    MESSAGE,
    KINDS
};

struct scenario {
    enum kind kind;
    bool is_captured;
    bool is_late;   /* the call is made, or its graph launched, after the failure */
    double seconds; /* for which the hold is watched */
};

static void outlive_a_peer(struct rank *rank)
{
    const struct scenario *scenario = rank->argument;
    volatile char *marker = make_marker(rank);
    struct call call = LL_SUM;
    call.count = scenario->kind == SMALL ? call.count : 3 * KIB;
    struct trial *trial = trial_prepare(rank, call);
    struct test_message message =
        test_message_prepare(rank, (struct test_message){RECV, VICTIM, .count = 99});
    ranks_barrier();
    if (rank->index == VICTIM)
        raise(SIGKILL);

    if (scenario->is_captured)
        CHECK_CUDA(cudaStreamBeginCapture(rank->stream, cudaStreamCaptureModeGlobal));
    else if (scenario->is_late)
        CHECK_ERROR(shmccl_barrier(rank->comm), SHMCCL_ERR_PEER_LOST, "rank 1");
    /* As in a program that never looks at what a call returns. */
    (void)(scenario->kind == MESSAGE ? test_message_issue(&message, rank->stream)
                                     : trial_issue(trial, rank->stream));
    if (scenario->is_captured) {
        cudaGraphExec_t graph = capture_end(rank);
        if (scenario->is_late)
            CHECK_ERROR(shmccl_barrier(rank->comm), SHMCCL_ERR_PEER_LOST, "rank 1");
        CHECK_CUDA(cudaGraphLaunch(graph, rank->stream));
    }
    enqueue_marker(marker, rank->stream);
    await_failure(rank->comm);
    check_held(marker, rank->stream, scenario->seconds);
    CHECK_ERROR(shmccl_comm_synchronize(rank->comm, rank->stream), SHMCCL_ERR_PEER_LOST, "rank 1");
    CHECK(!*marker, "comm_synchronize has released the stream");
    if (scenario->is_late)
        shmccl_comm_abort(rank->comm);
    else
        shmccl_comm_destroy(rank->comm);
    rank->comm = scenario->is_late ? rank->comm : NULL;
    check_released(marker, rank->stream);
}

static void run_scenario(const char *route, struct scenario scenario)
{
    struct team team = {.size = 2, .settings = scenario.kind == SMALL ? STOP : STOP "piece=1K"};
    const char *log = survive_plan("auto", route, team, rank_bit(VICTIM), outlive_a_peer, &scenario)->log;
    cr_expect_eq(count_in(log, CAUSE "rank 1 (pid"), 1, "over %s: %s", route, log);
    cr_expect_eq(count_in(log, "died during"), 1, "over %s: %s", route, log);
}

static bool excuses_holding(void)
{
    return box_excuses(BLOCKING_LAUNCHES, "a kernel that holds its stream would block its launch");
}

static void play_eager_calls(bool is_late)
{
    for (int route = 0; route < ROUTES; route++)
        for (enum kind kind = 0; kind < KINDS; kind++)
            run_scenario(routes[route], (struct scenario){kind, false, is_late, A_WHILE});
}

GPU_TEST(stop, holds_the_work_behind_every_kind_of_call_on_every_route_until_destroy, "4x3090-p2p")
{
    play_eager_calls(false);
}

GPU_TEST(stop, holds_the_work_behind_a_call_made_after_the_failure_until_abort, "4x3090-p2p")
{
    play_eager_calls(true);
}

GPU_TEST(stop, holds_the_work_behind_a_replay, "4x3090-p2p")
{
    if (excuses_holding() || box_excuses(WATCHDOGS, "a watchdog kills a replay that waits"))
        return;
    for (enum kind kind = 0; kind < KINDS; kind++) {
        run_scenario("p2p", (struct scenario){kind, true, false, A_WHILE});
        run_scenario("mapped", (struct scenario){kind, true, true, A_WHILE});
    }
    run_scenario("memcpy", (struct scenario){LARGE, true, false, A_WHILE});
}

SIMULATED_TEST(stop, holds_a_display_card_without_waking_its_watchdog, "2x4090-desktop --set watchdog_ms=200")
{
    run_scenario("mapped", (struct scenario){SMALL, .seconds = 1});
    run_scenario("memcpy", (struct scenario){LARGE, .seconds = 1});
    run_scenario("mapped", (struct scenario){MESSAGE, .seconds = 1});
}

SIMULATED_TEST(stop, holds_without_stream_operations, "2x4090-wsl --set watchdog_ms=200")
{
    run_scenario("auto", (struct scenario){SMALL, .seconds = 1});
}

/* ---- A peer that goes on after the failure ---- */

/* Rank 0 gives up its first call and drains the others, and only then does rank 1 replay that first call. */
static void replay_after_a_peer_has_drained(struct rank *rank)
{
    volatile char *marker = make_marker(rank);
    struct trial *trial = trial_prepare(rank, LL_SUM);
    cudaGraphExec_t graph = capture_trials(rank, &trial, 1);
    ranks_barrier();
    if (rank->index == 0) {
        for (int replay = 0; replay < 3; replay++)
            CHECK_CUDA(cudaGraphLaunch(graph, rank->stream));
        await_failure(rank->comm);
        shmccl_comm_abort(rank->comm);
        CHECK_CUDA(cudaStreamSynchronize(rank->stream));
    }
    ranks_barrier();
    if (rank->index == 1) {
        CHECK_CUDA(cudaGraphLaunch(graph, rank->stream));
        enqueue_marker(marker, rank->stream);
        check_held(marker, rank->stream, A_WHILE);
    }
}

GPU_TEST(stop, holds_a_late_replay_that_finds_all_that_it_waits_for, "2x4090")
{
    if (!excuses_holding())
        run_plan("auto", "auto", (struct team){.size = 2, .settings = STOP, .timeout = 1},
                 replay_after_a_peer_has_drained, NULL);
}

/* The victim's replay posts its header and its input, and has no sum to post until rank 0 joins. */
static void replay_after_a_peer_has_begun_and_died(struct rank *rank)
{
    volatile char *marker = make_marker(rank);
    struct trial *trial =
        trial_prepare(rank, (struct call){ALL_REDUCE, SHMCCL_INT32, SHMCCL_SUM, .count = 300});
    cudaGraphExec_t graph = capture_trials(rank, &trial, 1);
    ranks_barrier();
    if (rank->index == 0)
        CHECK_ERROR(shmccl_barrier(rank->comm), SHMCCL_ERR_PEER_LOST, "rank 1");
    CHECK_CUDA(cudaGraphLaunch(graph, rank->stream));
    if (rank->index == VICTIM) {
        clock_sleep(A_WHILE);
        raise(SIGKILL);
    }
    enqueue_marker(marker, rank->stream);
    check_held(marker, rank->stream, A_WHILE);
}

GPU_TEST(stop, holds_a_replay_whose_peer_died_between_two_steps, "2x4090")
{
    static const char *const captured_routes[] = {"mapped", "memcpy", "mixed"};
    for (size_t route = 0; route < LENGTH_OF(captured_routes) && !excuses_holding(); route++)
        survive_plan("direct", captured_routes[route], (struct team){.size = 2, .settings = STOP},
                     rank_bit(VICTIM), replay_after_a_peer_has_begun_and_died, NULL);
}

/* The peer's abort ends the stream waits of all ranks, and so lets rank 0's copy engines run over garbage. */
static void wait_for_a_peer_that_aborts(struct rank *rank)
{
    volatile char *marker = make_marker(rank);
    struct trial *trial =
        trial_prepare(rank, (struct call){ALL_REDUCE, SHMCCL_INT32, SHMCCL_SUM, .count = 300});
    ranks_barrier();
    if (rank->index < 2)
        (void)trial_issue(trial, rank->stream);
    enqueue_marker(marker, rank->stream);
    ranks_barrier();
    if (rank->index == 0) {
        await_failure(rank->comm);
        check_held(marker, rank->stream, A_WHILE);
        return;
    }
    shmccl_comm_abort(rank->comm);
    check_released(marker, rank->stream);
}

GPU_TEST(stop, is_not_ended_by_the_abort_of_a_peer, "4x3090-p2p")
{
    for (int route = 0; route < ASYNCHRONOUS_ROUTES && !box_excuses_blocking(); route++) {
        const char *log = run_plan("direct", routes[route], (struct team){.size = 3, .settings = STOP},
                                   wait_for_a_peer_that_aborts, NULL)
                              ->log;
        cr_expect_eq(count_in(log, "shmccl[0]: warning: " CAUSE), 1, "%s", log);
    }
}

/* ---- Groups, and several communicators ---- */

static void fail_between_the_calls_of_a_group(struct rank *rank)
{
    cudaStream_t streams[3];
    volatile char *markers[3];
    for (int index = 0; index < 3; index++) {
        CHECK_CUDA(cudaStreamCreateWithFlags(&streams[index], cudaStreamNonBlocking));
        markers[index] = make_marker(rank);
    }
    struct trial *trial = trial_prepare(rank, LL_SUM);
    struct test_message message =
        test_message_prepare(rank, (struct test_message){RECV, VICTIM, .count = 99});
    if (rank->index == VICTIM) {
        ranks_barrier();
        shmccl_comm_abort(rank->comm);
        return;
    }
    CHECK_OK(shmccl_group_start());
    CHECK_OK(trial_issue(trial, streams[0]));
    CHECK_OK(test_message_issue(&message, streams[1]));
    ranks_barrier();
    await_failure(rank->comm);
    CHECK_ERROR(trial_issue(trial, streams[2]), SHMCCL_ERR_ABORTED, "rank 1");
    CHECK_ERROR(shmccl_group_end(), SHMCCL_ERR_ABORTED, "none of the group's calls ran");
    for (int index = 0; index < 3; index++) {
        enqueue_marker(markers[index], streams[index]);
        check_held(markers[index], streams[index], A_WHILE);
    }
}

GPU_TEST(stop, holds_every_stream_of_a_group_that_did_not_run, "2x4090")
{
    run_plan("auto", "auto", (struct team){.size = 2, .settings = STOP}, fail_between_the_calls_of_a_group,
             NULL);
}

/* The first communicator's call is queued behind the second's, and any cudaFree waits for both. */
static void destroy_one_after_the_other(struct rank *rank)
{
    volatile char *marker = make_marker(rank);
    int *data = device_allocate(rank->device, MEMORY_DEVICE, sizeof *data);
    shmccl_comm *second;
    CHECK_OK(shmccl_comm_split(rank->comm, 0, 0, NULL, &second));
    CHECK_OK(try_attach(rank, second));
    ranks_barrier();
    if (rank->index == VICTIM)
        raise(SIGKILL);
    (void)shmccl_all_reduce(data, data, 1, SHMCCL_INT32, SHMCCL_SUM, second, rank->stream);
    CHECK_ERROR(shmccl_barrier(rank->comm), SHMCCL_ERR_PEER_LOST, "rank 1");
    (void)shmccl_all_reduce(data, data, 1, SHMCCL_INT32, SHMCCL_SUM, rank->comm, rank->stream);
    enqueue_marker(marker, rank->stream);
    shmccl_comm_destroy(rank->comm);
    rank->comm = NULL;
    check_held(marker, rank->stream, A_WHILE);
    shmccl_comm_destroy(second);
    check_released(marker, rank->stream);
    CHECK(count_resources().mappings == 0, "the first communicator is still there");
}

GPU_TEST(stop, lets_one_communicator_be_destroyed_while_another_holds_the_device,
         "2x4090 --set blocking_memory_calls=on")
{
    survive_plan("auto", "auto", (struct team){.size = 2, .settings = STOP}, rank_bit(VICTIM),
                 destroy_one_after_the_other, NULL);
}

/*
 * How rank 0 learns of the failure. It has a call on a communicator with the victim, and behind that one on a
 * communicator with rank 2.
 */
enum discovery {
    BY_ABORT,
    BY_QUERY,
    BY_GROUP,
    BY_DESTROY,
    BY_INTERRUPT,
    DISCOVERIES
};

static shmccl_comm *split_without(struct rank *rank, int absent)
{
    shmccl_comm *comm;
    CHECK_OK(shmccl_comm_split(rank->comm, rank->index == absent ? -1 : 0, 0, NULL, &comm));
    if (comm)
        CHECK_OK(try_attach(rank, comm));
    return comm;
}

static void call_behind_a_failed_call(struct rank *rank)
{
    enum discovery discovery = *(const enum discovery *)rank->argument;
    volatile char *marker = make_marker(rank);
    int *data = device_allocate(rank->device, MEMORY_DEVICE, sizeof *data);
    shmccl_comm *doomed = split_without(rank, 2);
    shmccl_comm *healthy = split_without(rank, VICTIM);
    ranks_barrier();
    if (rank->index == VICTIM && discovery == BY_INTERRUPT) {
        await_failure(doomed);
        shmccl_comm_destroy(doomed);
        return;
    }
    if (rank->index == VICTIM) {
        clock_sleep(discovery == BY_DESTROY ? 0.5 : 0);
        raise(SIGKILL);
    }
    if (doomed && discovery == BY_GROUP) {
        CHECK_ERROR(shmccl_barrier(doomed), SHMCCL_ERR_PEER_LOST, "rank 1");
        CHECK_OK(shmccl_group_start());
    }
    if (doomed)
        (void)shmccl_all_reduce(data, data, 1, SHMCCL_INT32, SHMCCL_SUM, doomed, rank->stream);
    (void)shmccl_all_reduce(data, data, 1, SHMCCL_INT32, SHMCCL_SUM, healthy, rank->stream);
    if (doomed && discovery == BY_GROUP)
        CHECK_ERROR(shmccl_group_end(), SHMCCL_ERR_PEER_LOST, "none of the group's calls ran");
    enqueue_marker(marker, rank->stream);
    if (doomed && discovery == BY_DESTROY) {
        shmccl_comm_destroy(doomed);
        doomed = NULL;
    } else if (doomed && discovery == BY_INTERRUPT) {
        for (; shmccl_comm_status(doomed) == SHMCCL_OK; clock_sleep(0.3))
            shmccl_interrupt();
    } else if (doomed) {
        await_failure(doomed);
        for (int is_idle; discovery == BY_QUERY && shmccl_comm_query(healthy, &is_idle) == SHMCCL_OK;)
            clock_sleep(1e-2);
        shmccl_comm_abort(doomed);
    }
    await_failure(healthy);
    if (!doomed || discovery != BY_INTERRUPT) /* which releases all of that rank's streams */
        check_held(marker, rank->stream, A_WHILE);
    shmccl_comm_destroy(healthy);
    shmccl_comm_destroy(doomed);
    check_released(marker, rank->stream);
}

GPU_TEST(stop, fails_a_healthy_communicator_whose_calls_depend_on_a_failed_one, "4x4090")
{
    for (enum discovery discovery = 0; discovery < DISCOVERIES && !box_excuses_blocking(); discovery++)
        survive_plan("auto", "auto", (struct team){.size = 3, .settings = STOP}, rank_bit(VICTIM),
                     call_behind_a_failed_call, &discovery);
}

/* ---- How the process ends ---- */

enum behaviour {
    SYNCHRONISES,
    EXITS,
    EXITS_WITH_3,
    IS_INTERRUPTED,
    IS_INTERRUPTED_LATER,
    MAKES_NO_CALL
};

static void go_on_regardless(struct rank *rank)
{
    enum behaviour behaviour = *(const enum behaviour *)rank->argument;
    volatile char *marker = make_marker(rank);
    struct trial *trial = trial_prepare(rank, LL_SUM);
    ranks_barrier();
    if (rank->index == VICTIM)
        raise(SIGKILL);
    if (behaviour == IS_INTERRUPTED) {
        CHECK_ERROR(shmccl_barrier(rank->comm), SHMCCL_ERR_PEER_LOST, "rank 1");
        shmccl_interrupt();
    }
    if (behaviour == MAKES_NO_CALL) {
        CHECK_ERROR(shmccl_barrier(rank->comm), SHMCCL_ERR_PEER_LOST, "rank 1");
        clock_sleep(11);
        exit(EXIT_SUCCESS);
    }
    (void)trial_issue(trial, rank->stream);
    enqueue_marker(marker, rank->stream);
    if (behaviour == SYNCHRONISES) {
        cudaStreamSynchronize(rank->stream);
        exit(EXIT_SUCCESS);
    }
    CHECK_ERROR(shmccl_comm_synchronize(rank->comm, rank->stream), SHMCCL_ERR_PEER_LOST, "rank 1");
    if (behaviour == IS_INTERRUPTED)
        check_released(marker, rank->stream);
    if (behaviour == IS_INTERRUPTED_LATER) {
        check_held(marker, rank->stream, 1);
        shmccl_interrupt();
        check_held(marker, rank->stream, A_WHILE);
    }
    exit(behaviour == EXITS_WITH_3 ? 3 : EXIT_SUCCESS);
}

static const char *expect_status(enum behaviour behaviour, const char *settings, int status)
{
    const struct outcome *outcome =
        survive_plan("auto", "auto", (struct team){.size = 2, .settings = settings}, all_ranks(2),
                     go_on_regardless, &behaviour);
    cr_expect(WIFEXITED(outcome->statuses[0]) && WEXITSTATUS(outcome->statuses[0]) == status, "%s%s",
              outcome->report, outcome->log);
    cr_expect_eq(count_in(outcome->log, "died during"), 1, "%s", outcome->log);
    cr_expect_eq(count_in(outcome->log, ENDING), status == 1, "%s", outcome->log);
    return outcome->log;
}

GPU_TEST(stop, ends_a_process_that_sits_in_a_synchronise_and_prints_the_cause_with_the_log_off, "2x4090")
{
    cr_expect(
        strstr(expect_status(SYNCHRONISES, STOP "log=off", 1), "within ten seconds. The cause: rank 1"));
}

GPU_TEST(stop, turns_a_clean_exit_into_a_failure_and_keeps_any_other_status, "2x4090")
{
    expect_status(EXITS, STOP, 1);
    expect_status(EXITS_WITH_3, STOP, 3);
}

GPU_TEST(stop, takes_an_interrupt_for_an_abort_unless_a_stream_was_held_before, "2x4090")
{
    expect_status(IS_INTERRUPTED, STOP, 0);
    expect_status(IS_INTERRUPTED_LATER, STOP, 1);
}

GPU_TEST(stop, spares_a_rank_none_of_whose_stream_calls_failed, "2x4090")
{
    expect_status(MAKES_NO_CALL, STOP, 0);
}

GPU_TEST(stop, is_not_the_default_which_drains_and_logs_the_cause_once, "2x4090")
{
    expect_status(SYNCHRONISES, NULL, 0);
}

GPU_TEST(stop, changes_nothing_while_all_is_well, "4x3090-p2p --set display=0")
{
    run_on_every_route("auto", (struct team){.size = 2, .settings = "on_failure=stop " SMALL_CHUNKS},
                       check_each_collective, NULL);
}
