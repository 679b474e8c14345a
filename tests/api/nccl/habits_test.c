/* The ways in which real programs drive NCCL. */
#include "api/nccl/harness.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#define DRIVEN 3

/* One thread is all ranks, and never makes a rank's device current for its call. */
static void drive(const struct rank *ranks, ncclComm_t *comms)
{
    static const enum collective collectives[] = {ALL_REDUCE, ALL_TO_ALL, REDUCE_SCATTER};
    struct trial *trials[DRIVEN];
    for (size_t index = 0; index < LENGTH_OF(collectives); index++) {
        struct call call = {collectives[index], SHMCCL_BFLOAT16, SHMCCL_SUM, .count = 2000};
        for (int rank = 0; rank < DRIVEN; rank++)
            trials[rank] = trial_prepare(&ranks[rank], call);
        CHECK_NCCL(ncclGroupStart());
        for (int rank = 0; rank < DRIVEN; rank++)
            CHECK_NCCL(nccl_issue(trials[rank], call, comms[rank], ranks[rank].stream));
        CHECK_NCCL(ncclGroupEnd());
        for (int rank = 0; rank < DRIVEN; rank++) {
            nccl_verify(trials[rank], ranks[rank].stream);
            trial_free(trials[rank]);
        }
    }
    for (int rank = 0; rank < DRIVEN; rank++)
        CHECK_NCCL(ncclCommDestroy(comms[rank]));
}

static void one_thread_for_all(struct rank *rank)
{
    struct rank ranks[DRIVEN];
    ncclComm_t comms[DRIVEN];
    int devices[DRIVEN];
    CHECK_NCCL(ncclGroupStart());
    for (int index = 0; index < DRIVEN; index++) {
        devices[index] = (DRIVEN - 1 - index) % device_count();
        struct device *device = device_open(devices[index]);
        ranks[index] = (struct rank){index, DRIVEN, .device = device, .stream = device->stream};
        CHECK_NCCL(ncclCommInitRank(&comms[index], DRIVEN, nccl_id(rank), index));
    }
    CHECK_NCCL(ncclGroupEnd());
    drive(ranks, comms);
    CHECK_NCCL(ncclCommInitAll(comms, DRIVEN, devices));
    drive(ranks, comms);
    for (int index = 0; index < DRIVEN; index++)
        device_close(ranks[index].device);
}

GPU_TEST(habits, one_thread_joins_and_drives_every_gpu_in_groups, "4x3090-nvlink")
{
    nccl_ranks_run((struct team){.size = 1}, one_thread_for_all);
}

GPU_TEST(habits, so_it_does_for_ranks_that_share_a_gpu, "1x4090")
{
    setenv("SHMCCL_SHARED_GPU", "gated", true);
    nccl_ranks_run((struct team){.size = 1}, one_thread_for_all);
}

static void two_streams(struct rank *rank)
{
    ncclComm_t comm = nccl_join(rank);
    struct call calls[] = {
        {REDUCE_SCATTER, SHMCCL_BFLOAT16, SHMCCL_AVG, 5000, .in_place = true},
        {ALL_REDUCE, SHMCCL_FLOAT32, SHMCCL_AVG, 1, .in_place = true, .memory = MEMORY_MANAGED},
        {ALL_GATHER, SHMCCL_BFLOAT16, .count = 5000, .in_place = true},
    };
    /*
     * Threads on one GPU share its default stream, where one's kernel would wait for the other's, queued
     * behind it.
     */
    cudaStream_t streams[] = {rank->stream, device_count() > 1 ? NULL : cudaStreamPerThread, rank->stream};
    struct trial *trials[LENGTH_OF(calls)];
    for (size_t index = 0; index < LENGTH_OF(calls); index++)
        trials[index] = trial_prepare(rank, calls[index]);
    ranks_barrier();
    for (size_t index = 0; index < LENGTH_OF(calls); index++)
        CHECK_NCCL(nccl_issue(trials[index], calls[index], comm, streams[index]));
    CHECK_NCCL(ncclCommFinalize(comm));
    for (size_t index = 0; index < LENGTH_OF(calls); index++) {
        trial_verify(trials[index], SHMCCL_HOST);
        trial_free(trials[index]);
    }
    CHECK_NCCL(ncclCommDestroy(comm));
}

GPU_TEST(habits, threads_use_two_streams_and_managed_memory_and_finalize_waits_for_both, "2x4090")
{
    nccl_ranks_run((struct team){.size = 2, .as_threads = true}, two_streams);
}

static void capture_a_group(struct rank *rank)
{
    ncclComm_t comm = nccl_join(rank);
    struct call calls[] = {SOME_SUM, {ALL_TO_ALL, SHMCCL_INT8, .count = 999}};
    struct trial *trials[] = {trial_prepare(rank, calls[0]), trial_prepare(rank, calls[1])};
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    CHECK_CUDA(cudaStreamBeginCapture(rank->stream, cudaStreamCaptureModeThreadLocal));
    CHECK_NCCL(ncclGroupStart());
    for (size_t index = 0; index < LENGTH_OF(calls); index++)
        CHECK_NCCL(nccl_issue(trials[index], calls[index], comm, rank->stream));
    CHECK_NCCL(ncclGroupEnd());
    CHECK_CUDA(cudaStreamEndCapture(rank->stream, &graph));
    CHECK_CUDA(cudaGraphInstantiateWithFlags(&replay, graph, 0));
    for (uint64_t seed = 1; seed < 4; seed++) {
        for (size_t index = 0; index < LENGTH_OF(calls); index++)
            trial_refill(trials[index], seed);
        CHECK_CUDA(cudaGraphLaunch(replay, rank->stream));
        for (size_t index = 0; index < LENGTH_OF(calls); index++)
            nccl_verify(trials[index], rank->stream);
    }
    CHECK_NCCL(ncclCommDestroy(comm));
}

GPU_TEST(habits, a_captured_group_replays, "2x4090")
{
    setenv("SHMCCL_SHARED_GPU", "spin", true);
    nccl_ranks_run((struct team){.size = 2}, capture_a_group);
}

static void join_twice(struct rank *rank)
{
    for (int time = 0; time < 2; time++) {
        ncclComm_t comm = nccl_join(rank);
        nccl_check_call(rank, SOME_SUM, comm);
        CHECK_NCCL(ncclCommDestroy(comm));
    }
}

GPU_TEST(habits, an_id_from_a_process_without_cuda_serves_again_after_its_job_has_ended, "2x4090")
{
    nccl_ranks_run((struct team){.size = 2}, join_twice);
}

static void make_own_id(struct rank *rank)
{
    ncclUniqueId id;
    ncclComm_t comm;
    setenv("NCCL_COMM_ID", rank->job, true);
    CHECK_NCCL(ncclGetUniqueId(&id));
    CHECK_NCCL(ncclCommInitRank(&comm, rank->size, id, rank->index));
    nccl_check_call(rank, SOME_SUM, comm);
    CHECK_NCCL(ncclCommDestroy(comm));
}

GPU_TEST(habits, with_nccl_comm_id_every_rank_makes_the_same_id, "2x4090")
{
    nccl_ranks_run((struct team){.size = 2}, make_own_id);
}

static atomic_int polls;

static void *poll_until_closed(void *comm)
{
    for (ncclResult_t state; ncclCommGetAsyncError(comm, &state) == ncclSuccess;)
        polls++;
    return NULL;
}

static void abort_under_a_watchdog(ncclComm_t comm)
{
    pthread_t watchdog;
    polls = 0;
    CHECK(pthread_create(&watchdog, NULL, poll_until_closed, comm) == 0, "no thread");
    while (polls == 0)
        sched_yield();
    CHECK_NCCL(ncclCommAbort(comm));
    pthread_join(watchdog, NULL);
}

/* An abort coincides with a poll only some of the time, so this repeats. */
static void end_by_abort(struct rank *rank)
{
    for (int time = 0; time < 6; time++) {
        ncclComm_t comm = nccl_join(rank);
        nccl_check_call(rank, SOME_SUM, comm);
        if (rank->index == 0)
            abort_under_a_watchdog(comm);
        ranks_barrier();
        if (rank->index == 1)
            CHECK_NCCL(ncclCommDestroy(comm));
    }
}

GPU_TEST(habits, an_idle_rank_that_aborts_does_not_fail_its_peers_though_a_watchdog_polls_it, "2x4090")
{
    nccl_ranks_run((struct team){.size = 2}, end_by_abort);
}
