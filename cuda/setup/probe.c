/*
 * Proves a route on the real data path: an all-to-all by the executor and the counters that later calls use,
 * in small pieces so that every channel reuses its slots. A link that loses or damages writes shows as wrong
 * data at the reader. A transfer that stalls is called off.
 */
#include "base/clock.h"
#include "base/hash.h"
#include "base/self.h"
#include "cuda/runtime/context.h"

#include <stdlib.h>

#define CHANNEL_PIECE_BYTES KIB
#define PAIR_BYTES (CHANNEL_PIECE_BYTES * CHANNEL_COUNT * (FRAME_COUNT + 2))
#define PAIR_WORDS (PAIR_BYTES / sizeof(uint64_t))
#define CALL_OFF_SECONDS 2.0
#define LONGEST_LOOK_SECONDS 0.1
#define POLL_SECONDS 100e-6

struct probe {
    enum route route;
    uint64_t peers;
    size_t bytes; /* of the input, and of the output */
    uint64_t *patterns;
    char *buffers;
    cudaStream_t stream;
    struct proof proof;
};

bool probe_is_late(struct probe_clock *clock, double seconds)
{
    double now = clock_now();
    if (clock->last_look > 0)
        clock->seconds +=
            now - clock->last_look < LONGEST_LOOK_SECONDS ? now - clock->last_look : LONGEST_LOOK_SECONDS;
    clock->last_look = now;
    return clock->seconds > seconds;
}

/* With the writer's token and the route in it, so that what an earlier test left in this memory cannot pass.
 */
static uint64_t pattern(const struct gpu *gpu, enum route route, int writer, int reader, size_t word)
{
    uint64_t job = hash_word(gpu->cards[writer].process, gpu->staging.pinned.extent.offset);
    return hash_word(job, (uint64_t)route << 56 | (uint64_t)writer << 48 | (uint64_t)reader << 32 | word);
}

static shmccl_status blame_route(struct gpu *gpu, enum route route, shmccl_status status, const char *outcome)
{
    struct team *team = gpu->team;
    struct phrase self = team_name_rank(team, team->rank);
    if (route == ROUTE_P2P)
        return team_fail(team, status,
                         "%s: a P2P test transfer of rank %d with %s did not end%s; set SHMCCL_P2P=off, and "
                         "see shmccl doctor",
                         self.text, team->rank, phrase_ranks(gpu->fabric.p2p[team->rank]).text, outcome);
    return team_fail(team, status, "%s: a test transfer over the %s route did not end%s; %ssee shmccl doctor",
                     self.text, route_names[route], outcome,
                     route == ROUTE_STAGED ? "" : "set SHMCCL_ROUTE=staged, and ");
}

static shmccl_status give_up(struct gpu *gpu, enum route route)
{
    struct phrase outcome;
    struct text text = text_over(outcome.text, sizeof outcome.text);
    text_add(&text, " within %.0f s, and a GPU cannot take one back", PROBE_SECONDS);
    gpu->is_wedged = true;
    return blame_route(gpu, route, SHMCCL_ERR_TIMEOUT, outcome.text);
}

/* For the status of a CUDA call. A display's watchdog ends a transfer that hangs before the deadline does. */
static shmccl_status check_transfer(struct gpu *gpu, enum route route, shmccl_status status)
{
    if (status == SHMCCL_OK)
        return SHMCCL_OK;
    struct phrase outcome;
    struct text text = text_over(outcome.text, sizeof outcome.text);
    text_add(&text, ", since %s", shmccl_last_error());
    return blame_route(gpu, route, status, outcome.text);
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
    enum route route = (union call_kind){gpu->launch.kind}.is.route;
    struct launch_aside *aside = malloc(sizeof *aside);
    if (!aside)
        return error_system("cannot allocate a launch of a test transfer");
    *aside = (struct launch_aside){gpu->launch, gpu->device, .stream = stream};
    pthread_t thread;
    shmccl_status status = self_start_thread("shmccl-probe", launch, aside, &thread);
    if (status == SHMCCL_OK) {
        for (struct probe_clock clock = {0}; !aside->has_returned; clock_sleep(POLL_SECONDS)) {
            if (!probe_is_late(&clock, PROBE_SECONDS))
                continue;
            pthread_detach(thread);
            return give_up(gpu, route);
        }
        pthread_join(thread, NULL);
        status = check_transfer(gpu, route, cuda_status(aside->error, "kernel_launch_call"));
    }
    free(aside);
    return status;
}

/* Work that only waits ends once its waits are ended. Work that is stuck in a transfer does not. */
static shmccl_status call_off(struct gpu *gpu, struct probe *probe)
{
    probe->proof.has_stalled = true;
    for (struct probe_clock clock = {0}; !probe_is_late(&clock, CALL_OFF_SECONDS);
         clock_sleep(POLL_SECONDS)) {
        bool is_idle = true;
        hold_end_waits(gpu);
        for (int stream = 0; stream < COPY_STREAM_COUNT && is_idle; stream++)
            TRY(check_transfer(gpu, probe->route, cuda_poll_stream(gpu->copier.streams[stream], &is_idle)));
        if (is_idle)
            return team_status(gpu->team);
    }
    return give_up(gpu, probe->route);
}

static shmccl_status run_with_deadline(struct gpu *gpu, struct probe *probe, struct call *call)
{
    struct task task;
    struct patience patience = {0};
    struct probe_clock clock = {0};
    gpu_prepare(gpu, call, &task);
    bool is_idle = false;
    for (enum task_state state = TASK_MOVED; state != TASK_ENDED || !is_idle;) {
        if (gpu->is_wedged)
            break;
        if (probe_is_late(&clock, PROBE_SECONDS))
            return call_off(gpu, probe);
        state = state == TASK_ENDED ? state : task.advance(&task);
        TRY(check_transfer(gpu, probe->route, cuda_poll_stream(call->stream, &is_idle)));
        /* Asleep on a bell, this thread would not see the deadline. */
        task.awaited.bell = NULL;
        if (state == TASK_BLOCKED)
            wait_a_while(&task.awaited, &patience);
        else if (state == TASK_ENDED && !is_idle)
            clock_sleep(POLL_SECONDS);
    }
    return team_status(gpu->team);
}

static shmccl_status copy_and_wait(const struct probe *probe, void *to, const void *from, size_t bytes)
{
    CUDA_TRY(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, probe->stream));
    return CUDA_CHECK(cudaStreamSynchronize(probe->stream));
}

static shmccl_status exchange_patterns(struct gpu *gpu, struct probe *probe)
{
    bool has_channels = probe->route == ROUTE_P2P || probe->route == ROUTE_MAPPED;
    struct call call = {.signature.kind.is = {.collective = COLLECTIVE_ALL_TO_ALL,
                                              .dtype = SHMCCL_UINT8,
                                              .is_uneven = true,
                                              .algorithm = ALGORITHM_DIRECT,
                                              .route = probe->route},
                        .input = probe->buffers,
                        .output = probe->buffers + probe->bytes,
                        .piece = CHANNEL_PIECE_BYTES * (has_channels ? 1 : CHANNEL_COUNT),
                        .stream = probe->stream};
    for (int peer = 0; peer < gpu->team->size; peer++) {
        call.inputs[peer] = (struct span){peer * PAIR_BYTES, probe->peers & rank_bit(peer) ? PAIR_BYTES : 0};
        call.outputs[peer] = call.inputs[peer];
        for (size_t word = 0; word < PAIR_WORDS; word++)
            probe->patterns[peer * PAIR_WORDS + word] =
                pattern(gpu, probe->route, gpu->team->rank, peer, word);
    }
    TRY(copy_and_wait(probe, probe->buffers, probe->patterns, 2 * probe->bytes));
    /* From here to the next exchange, no rank makes a call that could wait for a thread rank's spinning
     * kernel. */
    TRY(bootstrap_all_gather(gpu->team, ATTACH_ACTIVITY, NULL, 0, NULL));
    gpu->launches_aside = gpu->cards[gpu->team->rank].has_blocking_launches;
    shmccl_status status = run_with_deadline(gpu, probe, &call);
    gpu->launches_aside = false;
    TRY(status);
    TRY(bootstrap_all_gather(gpu->team, ATTACH_ACTIVITY, NULL, 0, NULL));
    return copy_and_wait(probe, probe->patterns, call.output, probe->bytes);
}

static shmccl_status check_patterns(const struct gpu *gpu, struct probe *probe)
{
    uint64_t lost_flags[GPU_RANKS] = {0};
    if (probe->route == ROUTE_P2P)
        TRY(copy_and_wait(probe, lost_flags, gpu->self.state->lost_flags, sizeof lost_flags));
    for (int peer = 0; peer < gpu->team->size; peer++) {
        bool is_intact = !probe->proof.has_stalled && !lost_flags[peer];
        for (size_t word = 0; word < PAIR_WORDS && is_intact; word++)
            is_intact = probe->patterns[peer * PAIR_WORDS + word] ==
                        pattern(gpu, probe->route, peer, gpu->team->rank, word);
        probe->proof.intact |= is_intact ? probe->peers & rank_bit(peer) : 0;
    }
    return SHMCCL_OK;
}

static shmccl_status run_probe(struct gpu *gpu, struct probe *probe)
{
    /* The second half clears the output. */
    probe->patterns = calloc(2, probe->bytes);
    if (!probe->patterns)
        return error_system("cannot allocate the data of a test transfer");
    CUDA_TRY(cudaMalloc((void **)&probe->buffers, 2 * probe->bytes));
    TRY(exchange_patterns(gpu, probe));
    return check_patterns(gpu, probe);
}

shmccl_status probe_route(struct gpu *gpu, enum route route, uint64_t peers, struct proof *proof)
{
    struct probe probe = {route, peers, .bytes = gpu->team->size * PAIR_BYTES,
                          .stream = gpu->copier.streams[COPY_COMPUTE]};
    gpu->routes[route].is_unproven = true;
    shmccl_status status = team_propagate(gpu->team, run_probe(gpu, &probe));
    gpu->routes[route].is_unproven = false;
    free(probe.patterns);
    if (probe.buffers && !gpu->is_wedged)
        cudaFree(probe.buffers);
    TRY(status);
    *proof = probe.proof;
    /* The user's first call is to be number 1. */
    return route == ROUTE_STAGED ? host_forget_calls(&gpu->staged.host) : staging_reset(gpu);
}
