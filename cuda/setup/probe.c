/*
 * Tests a route on the real data path: an all-to-all by the transport and the counters that later calls use,
 * in small chunks so that every channel reuses its slots. A link that loses or damages writes shows as wrong
 * data at the reader. A transfer that stalls is cancelled.
 */
#include "cuda/setup/probe.h"

#include "base/hash.h"
#include "base/self.h"
#include "cuda/runtime/hold.h"
#include "cuda/setup/agree.h"

#include <stdlib.h>

#define CHANNEL_CHUNK_BYTES KIB
#define PAIR_BYTES (CHANNEL_CHUNK_BYTES * CHANNEL_COUNT * (FRAME_COUNT + 2))
#define PAIR_WORDS (PAIR_BYTES / sizeof(uint64_t))
#define CANCEL_SECONDS 2.0
#define POLL_SECONDS 100e-6

struct probe {
    struct probe_hooks hooks; /* first, so that a hook can find the rest */
    struct prober *prober;
    const struct gpu_context *context;
    enum route route;
    uint64_t peers;
    size_t bytes; /* of the input, and of the output */
    uint64_t *patterns;
    char *buffers;
    cudaStream_t stream;
    struct proof proof;
};

/* It depends on the job and the route, so what an earlier test left in this memory cannot pass. */
static uint64_t pattern(const struct probe *probe, int writer, int reader, size_t word)
{
    uint64_t job = hash_word(probe->prober->cards[writer].process, probe->context->staging.extent.offset);
    return hash_word(job,
                     (uint64_t)probe->route << 56 | (uint64_t)writer << 48 | (uint64_t)reader << 32 | word);
}

static shmccl_status fail_route(const struct probe *probe, shmccl_status status, struct phrase outcome)
{
    struct team *team = probe->context->team;
    struct phrase self = team_name_rank(team, team->rank);
    if (probe->route == ROUTE_P2P)
        return team_fail(team, status,
                         "%s: a P2P test transfer of rank %d with %s did not end%s; set SHMCCL_P2P=off, and "
                         "see shmccl doctor",
                         self.text, team->rank, phrase_ranks(probe->peers).text, outcome.text);
    return team_fail(team, status, "%s: a test transfer over the %s route did not end%s; %ssee shmccl doctor",
                     self.text, route_names[probe->route], outcome.text,
                     probe->route == ROUTE_STAGED ? "" : "set SHMCCL_ROUTE=staged, and ");
}

static shmccl_status give_up(const struct probe *probe)
{
    probe->prober->is_wedged = true;
    return fail_route(probe, SHMCCL_ERR_TIMEOUT,
                      phrase_format(" within %.0f s, and it cannot be cancelled", PROBE_SECONDS));
}

/* For the status of a CUDA call. A display's watchdog ends a transfer that hangs before the deadline does. */
static shmccl_status check_transfer(const struct probe *probe, shmccl_status status)
{
    return status == SHMCCL_OK ? SHMCCL_OK
                               : fail_route(probe, status, phrase_format(", since %s", shmccl_last_error()));
}

/* All that the launching thread uses, so that it may outlive the communicator. */
struct threaded_launch {
    struct kernel_call call;
    int device;
    cudaStream_t stream;
    cudaError_t error;
    atomic_bool has_returned;
};

static void *run_launch(void *argument)
{
    struct threaded_launch *launch = argument;
    launch->error = cudaSetDevice(launch->device);
    if (launch->error == cudaSuccess)
        launch->error = kernel_launch_call(&launch->call, launch->stream);
    launch->has_returned = true;
    return NULL;
}

/* A launch that blocks may never return, so it is made on a thread that can be left behind. */
static shmccl_status launch_on_thread(const struct probe_hooks *hooks, const struct kernel_call *call,
                                      cudaStream_t stream)
{
    const struct probe *probe = (const struct probe *)hooks;
    struct threaded_launch *launch = malloc(sizeof *launch);
    if (!launch)
        return error_system("cannot allocate a launch of a test transfer");
    *launch = (struct threaded_launch){*call, probe->context->device, .stream = stream};
    pthread_t thread;
    shmccl_status status = self_start_thread("shmccl-probe", run_launch, launch, &thread);
    if (status == SHMCCL_OK) {
        for (struct probe_clock clock = {0}; !launch->has_returned; clock_sleep(POLL_SECONDS)) {
            if (!probe_is_late(&clock, PROBE_SECONDS))
                continue;
            pthread_detach(thread);
            return give_up(probe);
        }
        pthread_join(thread, NULL);
        status = check_transfer(probe, cuda_status(launch->error, "kernel_launch_call"));
    }
    free(launch);
    return status;
}

/* Work that only waits ends once its waits are ended. Work that is stuck in a transfer does not. */
static shmccl_status cancel(struct probe *probe, const struct task *unfinished)
{
    if (unfinished)
        collectives_abandon(unfinished);
    probe->proof.has_stalled = true;
    for (struct probe_clock clock = {0}; !probe_is_late(&clock, CANCEL_SECONDS); clock_sleep(POLL_SECONDS)) {
        bool is_idle;
        hold_end_waits(probe->context->hold);
        TRY(check_transfer(probe, cuda_poll_stream(probe->stream, &is_idle)));
        if (is_idle)
            return team_status(probe->context->team);
    }
    return give_up(probe);
}

static shmccl_status run_with_deadline(struct probe *probe, struct call *call)
{
    struct task task;
    struct patience patience = {0};
    struct probe_clock clock = {0};
    collectives_prepare(probe->prober->collectives, call, &task);
    bool is_idle = false;
    uint64_t last_sum = 0;
    for (enum task_state state = TASK_MOVED;
         (state != TASK_ENDED || !is_idle) && !probe->prober->is_wedged;) {
        /* A busy GPU or machine may make a transfer slow. Only one that stands still has stalled. */
        uint64_t sum = lane_sum_counters(probe->context->staging.lane, probe->context->team->size);
        clock.seconds = sum == last_sum ? clock.seconds : 0;
        last_sum = sum;
        if (probe_is_late(&clock, PROBE_SECONDS))
            return cancel(probe, state == TASK_ENDED ? NULL : &task);
        state = state == TASK_ENDED ? state : task.advance(&task);
        TRY(check_transfer(probe, cuda_poll_stream(call->stream, &is_idle)));
        /* Asleep on a bell, this thread would not see the deadline. */
        task.awaited.bell = NULL;
        if (state == TASK_BLOCKED)
            wait_a_while(&task.awaited, &patience);
        else if (state == TASK_ENDED && !is_idle)
            clock_sleep(POLL_SECONDS);
    }
    return team_status(probe->context->team);
}

static shmccl_status copy_and_wait(const struct probe *probe, void *to, const void *from, size_t bytes)
{
    CUDA_TRY(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, probe->stream));
    return CUDA_CHECK(cudaStreamSynchronize(probe->stream));
}

static shmccl_status exchange_patterns(struct probe *probe)
{
    struct team *team = probe->context->team;
    enum route route = probe->route;
    size_t chunk = CHANNEL_CHUNK_BYTES * (route == ROUTE_STAGED     ? CHANNEL_COUNT
                                          : route_has_copies(route) ? COPY_CHANNEL_COUNT
                                                                    : 1);
    struct call call = {
        .signature.kind = {COLLECTIVE_ALL_TO_ALL, SHMCCL_UINT8, .is_uneven = true, ALGORITHM_DIRECT, route},
        .plan = {ALGORITHM_DIRECT, route, .chunks = chunk_limits_for(route, COLLECTIVE_ALL_TO_ALL, chunk),
                 fabric_choose_waiting(&probe->context->fabric, team->size, &team->settings, route, false)},
        .input = probe->buffers,
        .output = probe->buffers + probe->bytes,
        .stream = probe->stream,
        .probe = &probe->hooks};
    for (int peer = 0; peer < team->size; peer++) {
        call.inputs[peer] = (struct span){peer * PAIR_BYTES, probe->peers & rank_bit(peer) ? PAIR_BYTES : 0};
        call.outputs[peer] = call.inputs[peer];
        for (size_t word = 0; word < PAIR_WORDS; word++)
            probe->patterns[peer * PAIR_WORDS + word] = pattern(probe, team->rank, peer, word);
    }
    TRY(copy_and_wait(probe, probe->buffers, probe->patterns, 2 * probe->bytes));
    /* Between the two barriers, no rank makes a call that could wait for a thread rank's spinning kernel. */
    TRY(attach_barrier(team));
    TRY(run_with_deadline(probe, &call));
    TRY(attach_barrier(team));
    return copy_and_wait(probe, probe->patterns, call.output, probe->bytes);
}

static shmccl_status check_patterns(struct probe *probe)
{
    const struct team *team = probe->context->team;
    uint64_t lost_flags[GPU_RANKS] = {0};
    if (probe->route == ROUTE_P2P)
        TRY(copy_and_wait(probe, lost_flags, probe->context->self.state->lost_flags, sizeof lost_flags));
    for (int peer = 0; peer < team->size; peer++) {
        bool is_intact = !probe->proof.has_stalled && !lost_flags[peer];
        for (size_t word = 0; word < PAIR_WORDS && is_intact; word++)
            is_intact = probe->patterns[peer * PAIR_WORDS + word] == pattern(probe, peer, team->rank, word);
        probe->proof.intact |= is_intact ? probe->peers & rank_bit(peer) : 0;
    }
    return SHMCCL_OK;
}

static shmccl_status run_probe(struct probe *probe)
{
    /* The second half clears the output. */
    probe->patterns = calloc(2, probe->bytes);
    if (!probe->patterns)
        return error_system("cannot allocate the data of a test transfer");
    CUDA_TRY(cudaMalloc((void **)&probe->buffers, 2 * probe->bytes));
    TRY(exchange_patterns(probe));
    return check_patterns(probe);
}

shmccl_status probe_route(struct prober *prober, enum route route, uint64_t peers, struct proof *proof)
{
    const struct gpu_context *context = prober->context;
    struct probe probe = {
        .hooks.launch = prober->cards[context->team->rank].has_blocking_launches ? launch_on_thread : NULL,
        prober,
        context,
        route,
        peers,
        .bytes = context->team->size * PAIR_BYTES,
        .stream = context->stream};
    shmccl_status status = team_propagate(context->team, run_probe(&probe));
    free(probe.patterns);
    if (probe.buffers && !prober->is_wedged)
        cudaFree(probe.buffers);
    *proof = probe.proof;
    return status;
}
