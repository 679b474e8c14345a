/* The calls that came after our header's version. */
#include "api/nccl/harness.h"
#include "nccl/newer_calls.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>

#define HEAD(type)                                         \
    {                                                      \
        sizeof(type), NCCL_API_MAGIC, LIBRARY_VERSION_CODE \
    }

static ncclCommProperties_t query(ncclComm_t comm)
{
    ncclCommProperties_t properties = {HEAD(ncclCommProperties_t), .deviceApiSupport = true, .ginType = 9};
    CHECK_NCCL(ncclCommQueryProperties(comm, &properties));
    return properties;
}

/* Gathers on `comm`, which must give this rank this place. */
static void check_member(const struct rank *rank, ncclComm_t comm, int index, int size)
{
    struct rank within = *rank;
    within.index = query(comm).rank;
    within.size = query(comm).nRanks;
    CHECK(within.index == index && within.size == size, "it is rank %d of %d", within.index, within.size);
    nccl_check_call(&within, (struct call){ALL_GATHER, SHMCCL_INT64, .count = 9}, comm);
}

static void ask_for_properties(struct rank *rank)
{
    ncclComm_t comm = nccl_join(rank);
    ncclCommProperties_t properties = query(comm);
    CHECK(properties.cudaDev == rank->device->ordinal && properties.nLsaTeams == 2, "wrong properties");
    CHECK(!properties.deviceApiSupport && properties.ginType == 0, "it claims a feature");
    ncclTeam_t alone = ncclTeamLsa(comm);
    CHECK(ncclTeamWorld(comm).nRanks == 2 && ncclTeamRail(comm).rank == rank->index && alone.nRanks == 1 &&
              ncclTeamRankToWorld(comm, alone, 0) == rank->index &&
              ncclTeamRankToLsa(comm, ncclTeamWorld(comm), rank->index) == 0,
          "wrong teams");

    /* An older program's structure ends earlier. */
    ncclCommProperties_t older = {HEAD(ncclCommProperties_t), .commHash = 7};
    older.head.size = offsetof(ncclCommProperties_t, commHash);
    CHECK_NCCL(ncclCommQueryProperties(comm, &older));
    CHECK(older.commHash == 7 && older.nRanks == 2, "it wrote past the structure");
    CHECK_RESULT(ncclCommQueryProperties(comm, &(ncclCommProperties_t){0}), ncclInvalidUsage, "INITIALIZER");

    ncclComm_t twin;
    CHECK_NCCL(ncclCommSplit(comm, 0, 0, &twin, NULL));
    CHECK(query(twin).commHash != properties.commHash, "two communicators have one hash");
    CHECK_NCCL(ncclCommDestroy(twin));
    CHECK_NCCL(ncclCommDestroy(comm));
    CHECK(ncclTeamWorld(comm).nRanks == 0, "a destroyed communicator has a team");
}

GPU_TEST(later, properties_and_teams_are_those_of_gpus_without_symmetric_memory, "2x4090")
{
    nccl_ranks_run((struct team){.size = 2}, ask_for_properties);
}

static void register_a_window(struct rank *rank)
{
    ncclComm_t comm = nccl_join(rank);
    void *memory;
    CHECK_NCCL(ncclMemAlloc(&memory, 4096));
    ncclWindow_t window = memory;
    void *found = memory;
    CHECK_RESULT(ncclCommWindowRegister(comm, memory, 0, &window, 1), ncclInvalidArgument, "the size is 0");
    window = memory;
    CHECK_NCCL(ncclCommWindowRegister(comm, memory, 4096, &window, 1));
    CHECK_NCCL(ncclWinGetUserPtr(comm, window, &found));
    CHECK(!window && !found, "there is a window");
    CHECK_NCCL(ncclCommWindowDeregister(comm, window));
    CHECK_RESULT(ncclCommWindowDeregister(comm, memory), ncclInvalidArgument, "window is not from");
    CHECK_NCCL(ncclMemFree(memory));
    CHECK_NCCL(ncclCommDestroy(comm));
}

GPU_TEST(later, registering_a_window_succeeds_and_gives_none, "1x4090")
{
    nccl_ranks_run((struct team){.size = 1}, register_a_window);
}

static uint64_t statistic(ncclComm_t comm, ncclCommMemStat_t which)
{
    uint64_t value;
    CHECK_NCCL(ncclCommMemStats(comm, which, &value));
    return value;
}

static void suspend(struct rank *rank)
{
    ncclComm_t comm = nccl_join(rank);
    uint64_t bytes = statistic(comm, ncclStatGpuMemTotal);
    CHECK_NCCL(ncclCommSuspend(comm, NCCL_SUSPEND_MEM));
    CHECK(statistic(comm, ncclStatGpuMemSuspended) == 1 && statistic(comm, ncclStatGpuMemSuspend) == 0 &&
              statistic(comm, ncclStatGpuMemPersist) == bytes && bytes > 0,
          "wrong statistics");
    CHECK_RESULT(ncclCommMemStats(comm, 4, &bytes), ncclInvalidArgument, "stat is 4");
    CHECK_RESULT(ncclBcast(NULL, 0, ncclInt, 0, comm, rank->stream), ncclInvalidUsage, "has been suspended");
    CHECK_NCCL(ncclCommResume(comm));
    CHECK(statistic(comm, ncclStatGpuMemSuspended) == 0, "it is still suspended");
    nccl_check_call(rank, SOME_SUM, comm);
    CHECK_NCCL(ncclCommDestroy(comm));
}

GPU_TEST(later, a_suspended_communicator_takes_no_calls_and_says_that_it_keeps_its_memory, "2x4090")
{
    nccl_ranks_run((struct team){.size = 2}, suspend);
}

static void reduce_with_config(struct rank *rank)
{
    ncclResult_t (*reduce)(const void *, void *, size_t, ncclDataType_t, ncclRedOp_t, int, ncclComm_t,
                           cudaStream_t, const ncclCollConfig_t *) = dlsym(RTLD_DEFAULT, "ncclReduceConfig");
    ncclComm_t comm = nccl_join(rank);
    struct trial *trial =
        trial_prepare(rank, (struct call){REDUCE, SHMCCL_FLOAT32, SHMCCL_MIN, .count = 77, .root = 1});
    struct call_arguments given = trial_arguments(trial, rank->stream);
    ncclCollConfig_t config = {HEAD(ncclCollConfig_t), .algSelection = "Tree", .forceAlgSelection = 1};
#define REDUCE_WITH(config) \
    reduce(given.send, given.recv, 77, ncclFloat, ncclMin, 1, comm, rank->stream, config)
    CHECK_RESULT(REDUCE_WITH(&(ncclCollConfig_t){0}), ncclInvalidArgument, "NCCL_COLLCONFIG_INITIALIZER");
    CHECK_RESULT(REDUCE_WITH(&config), ncclInvalidUsage, "demands \"Tree\"");

    /* CUDA times only events that have been recorded. */
    float milliseconds;
    cudaEvent_t *event = &config.launchCompletionEvent;
    CHECK_CUDA(cudaEventCreate(event));
    config.forceAlgSelection = 0;
    CHECK_NCCL(REDUCE_WITH(&config));
    nccl_verify(trial, rank->stream);
    CHECK_CUDA(cudaEventElapsedTime(&milliseconds, *event, *event));
    CHECK_CUDA(cudaEventDestroy(*event));
    trial_free(trial);
    CHECK_NCCL(ncclCommDestroy(comm));
}

GPU_TEST(later, a_call_with_a_config_records_its_event_and_refuses_a_forced_algorithm, "2x4090")
{
    nccl_ranks_run((struct team){.size = 2}, reduce_with_config);
}

static void finalize_ahead_of_the_peer(struct rank *rank)
{
    ncclComm_t comm;
    ncclResult_t state;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclCommInitRankConfig(&comm, 2, nccl_id(rank), rank->index, &config);
    CHECK_NCCL(nccl_await_change(comm, ncclInProgress));
    struct trial *trial = trial_prepare(rank, SOME_SUM);
    if (rank->index == 1)
        ranks_barrier();
    CHECK_NCCL(nccl_issue(trial, SOME_SUM, comm, rank->stream));
    state = ncclCommFinalize(comm);
    if (rank->index == 0) {
        CHECK_RESULT(state, ncclInProgress, "");
        CHECK_NCCL(ncclCommGetAsyncError(comm, &state));
        CHECK_RESULT(state, ncclInProgress, "");
        ranks_barrier();
    }
    CHECK_NCCL(nccl_await_change(comm, ncclInProgress));
    trial_verify(trial, SHMCCL_HOST);
    trial_free(trial);
    CHECK_NCCL(ncclCommDestroy(comm));
}

GPU_TEST(later, a_nonblocking_finalize_is_in_progress_until_the_calls_have_ended, "2x4090")
{
    setenv("SHMCCL_SHARED_GPU", "spin", true); /* or the call would not return */
    nccl_ranks_run((struct team){.size = 2}, finalize_ahead_of_the_peer);
}

static void revoke_a_pending_call(struct rank *rank)
{
    ncclComm_t comm = nccl_join(rank);
    ncclResult_t state;
    ranks_barrier(); /* or the revoke might fail the peer's init */
    if (rank->index == 0)
        CHECK_NCCL(nccl_issue(trial_prepare(rank, SOME_SUM), SOME_SUM, comm, rank->stream));
    else
        CHECK_RESULT(nccl_await_change(comm, ncclSuccess), ncclRemoteError, "abort");
    CHECK_RESULT(ncclCommRevoke(comm, 1), ncclInvalidArgument, "flags is 1");
    CHECK_NCCL(ncclCommRevoke(comm, 0));
    CHECK_CUDA(cudaStreamSynchronize(rank->stream));
    CHECK_NCCL(ncclCommGetAsyncError(comm, &state));
    CHECK_NCCL(state);
    CHECK_RESULT(ncclBcast(NULL, 0, ncclInt, 0, comm, rank->stream), ncclInvalidUsage, "has been revoked");
    CHECK_NCCL(ncclCommDestroy(comm));
}

GPU_TEST(later, revoke_ends_a_call_that_waits_for_a_peer_and_leaves_the_handle, "2x4090")
{
    setenv("SHMCCL_SHARED_GPU", "spin", true);
    nccl_ranks_run((struct team){.size = 2}, revoke_a_pending_call);
}

static void shrink_past_a_death(struct rank *rank)
{
    ncclComm_t comm = nccl_join(rank);
    ncclComm_t smaller;
    struct trial *trial = trial_prepare(rank, SOME_SUM);
    ranks_barrier();
    if (rank->index == 1)
        raise(SIGKILL);
    nccl_issue(trial, SOME_SUM, comm, rank->stream);
    CHECK_RESULT(nccl_await_change(comm, ncclSuccess), ncclRemoteError, "died during");
    CHECK_RESULT(ncclCommShrink(comm, &rank->index, 1, &smaller, NULL, 0), ncclInvalidArgument,
                 "cannot exclude");
    CHECK_NCCL(ncclCommShrink(comm, (int[]){1}, 1, &smaller, NULL, NCCL_SHRINK_ABORT));
    check_member(rank, smaller, rank->index / 2, 2);
    CHECK_NCCL(ncclCommDestroy(comm));
    check_member(rank, smaller, rank->index / 2, 2);
    CHECK_NCCL(ncclCommDestroy(smaller));
}

GPU_TEST(later, the_survivors_of_a_death_shrink_their_communicator_and_go_on, "4x4090")
{
    const struct outcome *outcome = nccl_ranks_try((struct team){.size = 3}, shrink_past_a_death);
    cr_assert(outcome->statuses[0] == 0 && outcome->statuses[2] == 0 && !outcome->check_failed, "%s%s",
              outcome->report, outcome->log);
}

/* Its new rank never comes. That holds up neither a split nor the next grow. */
static void abort_a_grow(ncclComm_t comm)
{
    ncclComm_t child;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    CHECK_RESULT(ncclCommGrow(comm, 3, NULL, -1, &child, &config), ncclInProgress, "");
    CHECK_NCCL(ncclCommAbort(child));
    CHECK_NCCL(ncclCommSplit(comm, 0, 0, &child, NULL));
    CHECK_NCCL(ncclCommDestroy(child));
}

/* Rank 2 comes as a new rank, and gets the id through the first communicator. */
static void shrink_and_grow(struct rank *rank)
{
    ncclComm_t comm = nccl_join(rank);
    ncclComm_t smaller = NULL;
    ncclComm_t larger;
    ncclUniqueId id = {0};
    if (rank->index < 2) {
        CHECK_NCCL(ncclCommShrink(comm, (int[]){2}, 1, &smaller, NULL, 0));
        CHECK_RESULT(ncclCommGrow(smaller, 2, NULL, -1, &larger, NULL), ncclInvalidArgument, "has 2 ranks");
    }
    if (rank->index < 2)
        abort_a_grow(smaller);
    if (rank->index == 0)
        CHECK_NCCL(ncclCommGetUniqueId(smaller, &id));
    void *carrier;
    CHECK_NCCL(ncclMemAlloc(&carrier, sizeof id));
    device_copy(rank->device, carrier, &id, sizeof id);
    CHECK_NCCL(ncclBcast(carrier, sizeof id, ncclChar, 0, comm, rank->stream));
    device_copy(rank->device, &id, carrier, sizeof id);
    CHECK_NCCL(ncclCommGrow(smaller, 3, rank->index == 1 ? NULL : &id, smaller ? -1 : 2, &larger, NULL));
    check_member(rank, larger, rank->index, 3);
    CHECK_NCCL(ncclMemFree(carrier));
    CHECK_NCCL(ncclCommDestroy(larger));
    CHECK_NCCL(ncclCommDestroy(smaller));
    CHECK_NCCL(ncclCommDestroy(comm));
}

GPU_TEST(later, a_communicator_grows_by_a_rank_that_has_its_id_also_after_an_aborted_attempt, "4x4090")
{
    nccl_ranks_run((struct team){.size = 3}, shrink_and_grow);
}
