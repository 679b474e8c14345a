#include "api/nccl/harness.h"
#include "base/clock.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#define INVALID(call, words) CHECK_RESULT(call, ncclInvalidArgument, words)

static void bad_inits(struct rank *rank)
{
    ncclComm_t comm;
    ncclUniqueId id = nccl_id(rank);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 2;
    INVALID(ncclCommInitRank(NULL, 1, id, 0), "ncclCommInitRank: comm is NULL");
    INVALID(ncclCommInitRank(&comm, 2, id, 2), "rank is 2, and size is 2");
    INVALID(ncclCommInitRank(&comm, 2, (ncclUniqueId){0}, 0), "id is not from shmccl's");
    INVALID(ncclCommInitRankConfig(&comm, 2, id, 0, &config), "config.blocking is 2");
    INVALID(ncclCommInitRankConfig(&comm, 2, id, 0, &(ncclConfig_t){0}), "NCCL_CONFIG_INITIALIZER");
    INVALID(ncclCommInitAll(&comm, 1, (int[]){99}), "99");
    INVALID(ncclCommInitRankScalable(&comm, 1, 0, 0, &id, NULL), "the number of ids is 0");
    CHECK_RESULT(ncclCommInitAll(&comm, 17, NULL), ncclInvalidUsage, "size is 17");
    CHECK_RESULT(ncclCommInitRank(&comm, 32, id, 0), ncclInvalidUsage, "on one node only");
    CHECK_RESULT(ncclGroupEnd(), ncclInvalidUsage, "no open group");
    setenv("SHMCCL_TIMEOUT", "100ms", true);
    CHECK_RESULT(ncclCommInitRank(&comm, 2, id, 0), ncclRemoteError, "rank 1");
    CHECK(!comm, "a failed init gave a communicator");
}

GPU_TEST(errors, a_bad_init_names_its_cause_and_prints_it_unless_the_log_is_off, "1x4090")
{
    const char *log = nccl_ranks_run((struct team){.size = 1}, bad_inits)->log;
    cr_assert(strstr(log, "shmccl: ncclCommInitRank: comm is NULL\n"), "the log is: %s", log);
    static const char *const spellings[] = {"Off", " 0"};
    for (size_t index = 0; index < LENGTH_OF(spellings); index++) {
        setenv("SHMCCL_LOG", spellings[index], true);
        cr_assert_str_empty(nccl_ranks_run((struct team){.size = 1}, bad_inits)->log);
    }
}

static void join_from_afar(struct rank *rank)
{
    char boot[37] = "";
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "r");
    CHECK(file && fgets(boot, sizeof boot, file) && fclose(file) == 0, "cannot read the boot id");
    ncclUniqueId id = nccl_id(rank);
    char *place = memmem(&id, sizeof id, boot, strlen(boot));
    CHECK(place, "the id does not name this machine");
    *place ^= 1;
    ncclComm_t comm;
    CHECK_RESULT(ncclCommInitRank(&comm, 2, id, 1), ncclInvalidUsage, "id was made on another machine");
}

GPU_TEST(errors, an_id_from_another_machine_is_refused_at_once, "1x4090")
{
    nccl_ranks_run((struct team){.size = 1}, join_from_afar);
}

static void bad_calls(struct rank *rank)
{
    ncclComm_t comm = nccl_join(rank);
    struct trial *trial = trial_prepare(rank, SOME_SUM);
    void *data = trial_arguments(trial, rank->stream).recv;
    cudaStream_t stream = rank->stream;
    INVALID(ncclAllReduce(data, data, 1, ncclInt, ncclSum, NULL, stream), "comm is NULL");
    INVALID(ncclAllReduce(data, data, 1, (ncclDataType_t)12, ncclSum, comm, stream), "type is 12");
    INVALID(ncclAllReduce(data, data, 1, ncclInt, ncclNumOps, comm, stream), "op is 5");
    INVALID(ncclAllReduce(NULL, data, 1, ncclInt, ncclSum, comm, stream), "send is NULL");
    INVALID(ncclBcast(data, 1, ncclInt, 2, comm, stream), "root is 2");
    INVALID(ncclSend(data, SIZE_MAX / 2 + 2, ncclHalf, 0, comm, stream), "overflows");
    INVALID(ncclRedOpDestroy(ncclSum, comm), "op is 0");
    INVALID(ncclCommCount(comm, NULL), "NULL");

    /* Had its first call run, this rank would be one call ahead. */
    if (rank->index == 0) {
        CHECK_NCCL(ncclGroupStart());
        CHECK_NCCL(ncclBcast(data, 1, ncclInt, 0, comm, stream));
        INVALID(ncclBcast(data, 1, (ncclDataType_t)-1, 0, comm, stream), "type is -1");
        INVALID(ncclGroupEnd(), "none of the group's calls ran, because of this: ncclBroadcast: type is -1");
    }
    nccl_check_call(rank, SOME_SUM, comm);
    CHECK_NCCL(ncclCommDestroy(comm));
    INVALID(ncclCommDestroy(comm), "has been destroyed");
    INVALID(ncclBcast(data, 1, ncclInt, 0, comm, stream), "has been destroyed");
    CHECK_NCCL(ncclCommDestroy(NULL));
    trial_free(trial);
}

GPU_TEST(errors, a_bad_call_stops_its_group_and_leaves_the_communicator_usable, "2x4090")
{
    nccl_ranks_run((struct team){.size = 2}, bad_calls);
}

static void call_absent(const char *name)
{
    ncclResult_t (*call)(void) = dlsym(RTLD_DEFAULT, name);
    CHECK(call, "there is no %s", name);
    CHECK_RESULT(call(), ncclInvalidUsage, name);
}

static void later_calls(struct rank *rank)
{
    (void)rank;
    CHECK_NCCL(ncclGroupStart());
    call_absent("ncclPutSignal");
    CHECK_RESULT(ncclGroupEnd(), ncclInvalidUsage, "ncclPutSignal: shmccl has no symmetric memory");
    CHECK_NCCL(ncclGroupStart());
    CHECK_RESULT(ncclGroupSimulateEnd(NULL), ncclInvalidUsage, "no estimates");
    CHECK_RESULT(ncclGroupEnd(), ncclInvalidUsage, "no open group");
}

GPU_TEST(errors, a_later_call_that_we_lack_is_refused_by_name, "1x4090")
{
    nccl_ranks_run((struct team){.size = 1}, later_calls);
}

static void split_with_a_bad_color(struct rank *rank)
{
    (void)rank;
    ncclComm_t comms[2];
    ncclComm_t subgroups[2];
    CHECK_NCCL(ncclCommInitAll(comms, 2, (int[]){0, 1 % device_count()}));
    CHECK_NCCL(ncclGroupStart());
    INVALID(ncclCommSplit(comms[0], -7, 0, &subgroups[0], NULL), "color is -7");
    CHECK_NCCL(ncclCommSplit(comms[1], 0, 0, &subgroups[1], NULL));
    INVALID(ncclGroupEnd(), "color is -7");
    CHECK_NCCL(ncclCommAbort(comms[1]));
    CHECK_RESULT(ncclCommDestroy(subgroups[1]), ncclRemoteError, "abort");
    CHECK_NCCL(ncclCommAbort(comms[0]));
}

GPU_TEST(errors, a_group_does_not_wait_for_a_split_whose_other_rank_gave_a_bad_color, "2x4090")
{
    nccl_ranks_run((struct team){.size = 1}, split_with_a_bad_color);
}

static void disagree(struct rank *rank)
{
    /* A failure that the program has recovered from does not make it aware of the next. */
    ncclComm_t earlier = nccl_join(rank);
    ranks_barrier();
    if (rank->index == 0)
        CHECK_NCCL(nccl_issue(trial_prepare(rank, SOME_SUM), SOME_SUM, earlier, rank->stream));
    else
        CHECK_RESULT(nccl_await_change(earlier, ncclSuccess), ncclRemoteError, "abort");
    CHECK_NCCL(ncclCommAbort(earlier));
    ranks_barrier();

    ncclComm_t comm = nccl_join(rank);
    struct call call = {ALL_REDUCE, SHMCCL_INT32, SHMCCL_SUM, .count = 50 + rank->index};
    CHECK_NCCL(nccl_issue(trial_prepare(rank, call), call, comm, rank->stream));
    if (getenv("SHMCCL_ON_FAILURE"))
        CHECK_CUDA(cudaStreamSynchronize(rank->stream));
    CHECK_RESULT(ncclCommDestroy(comm), ncclInvalidUsage, "51 x int32");
    if (!getenv("SHMCCL_ON_FAILURE")) {
        clock_sleep(0.1);
        CHECK(cudaStreamQuery(rank->stream) == cudaErrorNotReady, "a destroy released an unseen failure");
        CHECK_RESULT(ncclCommDestroy(comm), ncclInvalidUsage, "51 x int32");
    }
    CHECK_CUDA(cudaStreamSynchronize(rank->stream));
}

GPU_TEST(errors, destroy_reports_a_mismatch_that_each_rank_logs_once_in_either_mode, "2x4090")
{
    cr_expect_eq(count_in(nccl_ranks_run((struct team){.size = 2}, disagree)->log, "the ranks disagree"), 2);
    setenv("SHMCCL_ON_FAILURE", "drain", true);
    cr_expect_eq(count_in(nccl_ranks_run((struct team){.size = 2}, disagree)->log, "the ranks disagree"), 2);
}

/*
 * Replays a graph as an inference server does, and never asks for the asynchronous error. Rank 1 is too late
 * once.
 */
static void replay_past_a_timeout(struct rank *rank)
{
    ncclComm_t comm = nccl_join(rank);
    struct trial *trial = trial_prepare(rank, SOME_SUM);
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    CHECK_CUDA(cudaStreamBeginCapture(rank->stream, cudaStreamCaptureModeGlobal));
    CHECK_NCCL(nccl_issue(trial, SOME_SUM, comm, rank->stream));
    CHECK_CUDA(cudaStreamEndCapture(rank->stream, &graph));
    CHECK_CUDA(cudaGraphInstantiate(&replay, graph, 0));
    /* The late replay may still end with the right sum, if rank 0's kernel has not yet seen the failure. */
    for (int step = 0; step < 4; step++) {
        trial_refill(trial, step);
        if (rank->index == 1 && step == 2)
            nccl_await_change(comm, ncclSuccess);
        CHECK_CUDA(cudaGraphLaunch(replay, rank->stream));
        nccl_verify(trial, rank->stream);
    }
    CHECK(false, "the program went on behind a failed replay");
}

GPU_TEST(errors, by_default_a_program_that_replays_past_a_timeout_is_ended_with_the_cause, "2x4090")
{
    setenv("SHMCCL_TIMEOUT", "3s", true);
    setenv("SHMCCL_SHARED_GPU", "spin", true);
    const struct outcome *outcome = nccl_ranks_try((struct team){.size = 2}, replay_past_a_timeout);
    cr_assert(!outcome->check_failed && !outcome->timed_out, "%s%s", outcome->report, outcome->log);
    for (int rank = 0; rank < 2; rank++)
        cr_expect(WIFEXITED(outcome->statuses[rank]) && WEXITSTATUS(outcome->statuses[rank]) == 1);
    cr_expect_eq(count_in(outcome->log, "rank 0 timed out after 3 s"), 2, "%s", outcome->log);
}

static void outlive_a_peer(struct rank *rank)
{
    ncclComm_t comm = nccl_join(rank);
    struct trial *trial = trial_prepare(rank, SOME_SUM);
    ranks_barrier();
    if (rank->index == 1)
        raise(SIGKILL);
    nccl_issue(trial, SOME_SUM, comm, rank->stream);
    CHECK_RESULT(nccl_await_change(comm, ncclSuccess), ncclRemoteError, "died during");
    CHECK_RESULT(nccl_issue(trial, SOME_SUM, comm, rank->stream), ncclRemoteError, "rank 1");
    CHECK_NCCL(ncclCommAbort(comm));
    CHECK_CUDA(cudaStreamSynchronize(rank->stream));
}

GPU_TEST(errors, a_dead_peer_is_an_asynchronous_remote_error, "2x4090")
{
    const struct outcome *outcome = nccl_ranks_try((struct team){.size = 2}, outlive_a_peer);
    cr_assert(outcome->statuses[0] == 0 && !outcome->check_failed, "%s", outcome->report);
}

static void abort_a_pending_call(struct rank *rank)
{
    ncclComm_t comm = nccl_join(rank);
    ranks_barrier(); /* or the abort might fail the peer's init */
    if (rank->index == 0)
        CHECK_NCCL(nccl_issue(trial_prepare(rank, SOME_SUM), SOME_SUM, comm, rank->stream));
    else
        CHECK_RESULT(nccl_await_change(comm, ncclSuccess), ncclRemoteError, "abort");
    CHECK_NCCL(ncclCommAbort(comm));
    CHECK_CUDA(cudaStreamSynchronize(rank->stream));
}

GPU_TEST(errors, abort_ends_a_call_that_waits_for_a_peer, "2x4090")
{
    setenv("SHMCCL_SHARED_GPU", "spin", true); /* or the call would not return */
    nccl_ranks_run((struct team){.size = 2}, abort_a_pending_call);
}

static void *watchdog(void *comm)
{
    CHECK_NCCL(ncclCommAbort(comm));
    return NULL;
}

static void abort_under_a_group(struct rank *rank)
{
    ncclComm_t comm = nccl_join(rank);
    ranks_barrier(); /* or the abort might fail the peer's init */
    if (rank->index == 1) {
        CHECK_RESULT(nccl_await_change(comm, ncclSuccess), ncclRemoteError, "abort");
        CHECK_NCCL(ncclCommAbort(comm));
        return;
    }
    pthread_t thread;
    CHECK_NCCL(ncclGroupStart());
    CHECK_NCCL(nccl_issue(trial_prepare(rank, SOME_SUM), SOME_SUM, comm, rank->stream));
    CHECK(pthread_create(&thread, NULL, watchdog, comm) == 0 && pthread_join(thread, NULL) == 0, "no thread");
    CHECK_RESULT(ncclGroupEnd(), ncclRemoteError, "abort");
}

GPU_TEST(errors, a_watchdog_may_abort_a_communicator_that_another_thread_is_using, "2x4090")
{
    nccl_ranks_run((struct team){.size = 2}, abort_under_a_group);
}

static void abort_an_init(struct rank *rank)
{
    ncclComm_t comm;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    if (rank->index == 0) {
        CHECK_RESULT(ncclCommInitRankConfig(&comm, 2, nccl_id(rank), 0, &config), ncclInProgress, "");
        CHECK_NCCL(ncclCommAbort(comm));
    }
    ranks_barrier();
    if (rank->index == 1) {
        comm = nccl_join(rank);
        nccl_issue(trial_prepare(rank, SOME_SUM), SOME_SUM, comm, rank->stream);
        CHECK_RESULT(nccl_await_change(comm, ncclSuccess), ncclRemoteError, "rank 0");
        CHECK_RESULT(ncclCommDestroy(comm), ncclRemoteError, "rank 0");
    }
    ranks_barrier();
}

GPU_TEST(errors, an_init_in_progress_can_be_aborted_and_a_late_peer_finds_that_rank_gone, "2x4090")
{
    nccl_ranks_run((struct team){.size = 2}, abort_an_init);
}
