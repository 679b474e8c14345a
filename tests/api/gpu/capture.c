#include "api/gpu/capture.h"

#include "api/common/cases.h"

#define REPLAYS 3

cudaGraphExec_t capture_end(struct rank *rank)
{
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    CHECK_CUDA(cudaStreamEndCapture(rank->stream, &graph));
    CHECK_CUDA(cudaGraphInstantiate(&executable, graph, 0));
    CHECK_CUDA(cudaGraphDestroy(graph));
    return executable;
}

cudaGraphExec_t capture_trials(struct rank *rank, struct trial **trials, int count)
{
    CHECK_CUDA(cudaStreamBeginCapture(rank->stream, cudaStreamCaptureModeGlobal));
    for (int index = 0; index < count; index++)
        CHECK_OK(trial_issue(trials[index], rank->stream));
    return capture_end(rank);
}

void check_replays(struct rank *rank, struct call call)
{
    struct trial *trial = trial_prepare(rank, call);
    /* A global capture forbids the waits of other threads, which may be ranks. */
    ranks_barrier();
    cudaGraphExec_t graph = capture_trials(rank, &trial, 1);
    ranks_barrier();
    for (int replay = 0; replay < REPLAYS; replay++) {
        trial_refill(trial, call.seed + 1 + (uint64_t)replay);
        CHECK_CUDA(cudaGraphLaunch(graph, rank->stream));
        trial_verify(trial, rank->stream);
        if (replay == 1)
            check_usable(rank);
    }
    CHECK_CUDA(cudaGraphExecDestroy(graph));
    trial_free(trial);
}

void check_capture_is_refused(struct rank *rank)
{
    struct trial *trial =
        trial_prepare(rank, (struct call){ALL_REDUCE, SHMCCL_INT32, SHMCCL_SUM, .count = 301});
    cudaGraph_t graph;
    CHECK_CUDA(cudaStreamBeginCapture(rank->stream, cudaStreamCaptureModeGlobal));
    CHECK_ERROR(trial_issue(trial, rank->stream), SHMCCL_ERR_UNSUPPORTED, "captur");
    CHECK_CUDA(cudaStreamEndCapture(rank->stream, &graph));
    CHECK_CUDA(cudaGraphDestroy(graph));
    CHECK_OK(trial_issue(trial, rank->stream));
    trial_verify(trial, rank->stream);
    trial_free(trial);
}
