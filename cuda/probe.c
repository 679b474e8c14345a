/*
 * Proves P2P on the real data path: an all-to-all over the P2P route, by the kernel and the counters that
 * later calls use, in small pieces so that every channel reuses its slots. Counters live in host memory, so a
 * link that loses or damages writes shows as wrong data at the reader, not as a wait.
 */
#include "base/clock.h"
#include "base/hash.h"
#include "base/self.h"
#include "cuda/state.h"

#include <stdlib.h>

#define PIECE_BYTES KIB
#define PAIR_BYTES (PIECE_BYTES * CHANNEL_COUNT * (FRAME_COUNT + 2))
#define PAIR_WORDS (PAIR_BYTES / sizeof(uint64_t))
#define DEADLINE_SECONDS 10.0
#define POLL_SECONDS 100e-6

struct probe {
    uint64_t peers;
    size_t bytes; /* of the input, and of the output */
    uint64_t *patterns;
    char *buffers;
    cudaStream_t stream;
};

/* With the writer's token in it, so that what an earlier job left in this memory cannot pass. */
static uint64_t pattern(const struct gpu *gpu, int writer, int reader, size_t word)
{
    uint64_t job = hash_word(gpu->cards[writer].process, gpu->staging.pinned.extent.offset);
    return hash_word(job, (uint64_t)writer << 48 | (uint64_t)reader << 32 | word);
}

static shmccl_status blame_link(struct gpu *gpu, shmccl_status status, const char *outcome)
{
    return team_fail(
        gpu->team, status,
        "%s: a P2P test transfer of rank %d with %s did not end%s; set SHMCCL_P2P=off, and see shmccl doctor",
        team_name_rank(gpu->team, gpu->team->rank).text, gpu->team->rank,
        phrase_ranks(gpu->fabric.p2p[gpu->team->rank]).text, outcome);
}

static shmccl_status give_up(struct gpu *gpu)
{
    struct phrase outcome;
    struct text text = text_over(outcome.text, sizeof outcome.text);
    text_add(&text, " within %.0f s, and a GPU cannot take one back", DEADLINE_SECONDS);
    return blame_link(gpu, SHMCCL_ERR_TIMEOUT, outcome.text);
}

/* For the status of a CUDA call. A display's watchdog ends a transfer that hangs before the deadline does. */
static shmccl_status check_transfer(struct gpu *gpu, shmccl_status status)
{
    if (status == SHMCCL_OK)
        return SHMCCL_OK;
    struct phrase outcome;
    struct text text = text_over(outcome.text, sizeof outcome.text);
    text_add(&text, ", since %s", shmccl_last_error());
    return blame_link(gpu, status, outcome.text);
}

/* All that the launching thread uses, so that it may outlive the communicator. */
struct launch_aside {
    struct kernel_call call;
    int device;
    cudaStream_t stream;
    cudaError_t error;
    atomic_bool has_returned;
};

static void *launch(void *argument)
{
    struct launch_aside *aside = argument;
    aside->error = cudaSetDevice(aside->device);
    if (aside->error == cudaSuccess)
        aside->error = kernel_launch_call(&aside->call, aside->stream);
    aside->has_returned = true;
    return NULL;
}

shmccl_status probe_launch_aside(struct gpu *gpu, cudaStream_t stream)
{
    struct launch_aside *aside = malloc(sizeof *aside);
    if (!aside)
        return error_system("cannot allocate a launch of the P2P test");
    *aside = (struct launch_aside){gpu->launch, gpu->device, .stream = stream};
    pthread_t thread;
    shmccl_status status = self_start_thread("shmccl-probe", launch, aside, &thread);
    if (status == SHMCCL_OK) {
        for (double deadline = clock_now() + DEADLINE_SECONDS; !aside->has_returned;
             clock_sleep(POLL_SECONDS)) {
            if (clock_now() < deadline)
                continue;
            pthread_detach(thread);
            return give_up(gpu);
        }
        pthread_join(thread, NULL);
        status = check_transfer(gpu, cuda_status(aside->error, "kernel_launch_call"));
    }
    free(aside);
    return status;
}

static shmccl_status run_with_deadline(struct gpu *gpu, struct call *call)
{
    struct task task;
    struct patience patience = {0};
    gpu_prepare(gpu, call, &task);
    bool is_idle = false;
    double deadline = clock_now() + DEADLINE_SECONDS;
    for (enum task_state state = TASK_MOVED; state != TASK_ENDED || !is_idle;) {
        state = state == TASK_ENDED ? state : task.advance(&task);
        TRY(check_transfer(gpu, cuda_poll_stream(call->stream, &is_idle)));
        if (state == TASK_BLOCKED)
            wait_a_while(&task.awaited, &patience);
        else if (state == TASK_ENDED && !is_idle)
            clock_sleep(POLL_SECONDS);
        if (clock_now() < deadline)
            continue;
        /* Kernels that only wait end once the communicator has failed. One that is stuck in a transfer does
         * not. */
        gpu->is_wedged = team_has_failed(gpu->team);
        if (gpu->is_wedged)
            break;
        give_up(gpu);
        deadline = clock_now() + 1;
    }
    return team_status(gpu->team);
}

static shmccl_status exchange_patterns(struct gpu *gpu, const struct probe *probe)
{
    struct call call = {.signature.kind.is = {.collective = COLLECTIVE_ALL_TO_ALL,
                                              .dtype = SHMCCL_UINT8,
                                              .is_uneven = true,
                                              .algorithm = ALGORITHM_DIRECT,
                                              .route = ROUTE_P2P},
                        .input = probe->buffers,
                        .output = probe->buffers + probe->bytes,
                        .stream = probe->stream};
    for (int peer = 0; peer < gpu->team->size; peer++) {
        call.inputs[peer] = (struct span){peer * PAIR_BYTES, probe->peers & rank_bit(peer) ? PAIR_BYTES : 0};
        call.outputs[peer] = call.inputs[peer];
        for (size_t word = 0; word < PAIR_WORDS; word++)
            probe->patterns[peer * PAIR_WORDS + word] = pattern(gpu, gpu->team->rank, peer, word);
    }
    CUDA_TRY(cudaMemcpyAsync(probe->buffers, probe->patterns, probe->bytes, cudaMemcpyHostToDevice,
                             probe->stream));
    CUDA_TRY(cudaMemsetAsync(call.output, 0, probe->bytes, probe->stream));
    CUDA_TRY(cudaStreamSynchronize(probe->stream));
    /* From here to the next exchange, no rank makes a call that could wait for a thread rank's spinning
     * kernel. */
    TRY(team_exchange(gpu->team, ATTACH_ACTIVITY, NULL, 0, NULL));

    struct capacity usual = gpu->staging.kernel;
    gpu->staging.kernel.piece = PIECE_BYTES;
    gpu->launches_aside = gpu->cards[gpu->team->rank].has_blocking_launches;
    shmccl_status status = run_with_deadline(gpu, &call);
    gpu->launches_aside = false;
    gpu->staging.kernel = usual;
    TRY(status);
    TRY(team_exchange(gpu->team, ATTACH_ACTIVITY, NULL, 0, NULL));
    CUDA_TRY(
        cudaMemcpyAsync(probe->patterns, call.output, probe->bytes, cudaMemcpyDeviceToHost, probe->stream));
    return CUDA_CHECK(cudaStreamSynchronize(probe->stream));
}

/* The user's first call is to be number 1. */
static shmccl_status forget_call(const struct gpu *gpu, cudaStream_t stream)
{
    atomic_store(&lane_header(gpu->staging.lane, gpu->team->rank, 1)->sequence, 0);
    atomic_store(lane_counter(gpu->staging.lane, gpu->team->rank, COUNTER_FINISHED), 0);
    CUDA_TRY(cudaMemsetAsync(&gpu->self.state->sequence, 0, sizeof(uint64_t), stream));
    return CUDA_CHECK(cudaStreamSynchronize(stream));
}

static shmccl_status run_probe(struct gpu *gpu, struct probe *probe, uint64_t *whole)
{
    probe->patterns = malloc(probe->bytes);
    if (!probe->patterns)
        return error_system("cannot allocate the P2P test data");
    CUDA_TRY(cudaMalloc((void **)&probe->buffers, 2 * probe->bytes));
    TRY(exchange_patterns(gpu, probe));
    *whole = probe->peers;
    for (int peer = 0; peer < gpu->team->size; peer++)
        for (size_t word = 0; word < PAIR_WORDS; word++)
            if (probe->patterns[peer * PAIR_WORDS + word] != pattern(gpu, peer, gpu->team->rank, word))
                *whole &= ~rank_bit(peer);
    return forget_call(gpu, probe->stream);
}

shmccl_status probe_p2p(struct gpu *gpu, uint64_t peers, uint64_t *whole)
{
    struct probe probe = {
        .peers = peers, .bytes = gpu->team->size * PAIR_BYTES, .stream = gpu->copier.streams[COPY_COMPUTE]};
    shmccl_status status = team_spread(gpu->team, run_probe(gpu, &probe, whole));
    free(probe.patterns);
    if (probe.buffers && !gpu->is_wedged)
        cudaFree(probe.buffers);
    return status;
}
