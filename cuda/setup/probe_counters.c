/*
 * Tests the counters before anything waits for one: a wait on a GPU that cannot see the CPU's stores could
 * never be ended. Each rank uses its own counters, which are reset afterwards.
 */
#include "base/hash.h"
#include "base/self.h"
#include "cuda/setup/probe.h"

#define WORD STREAM_COPIED
#define MARKER STREAM_REDUCED
#define MARKER_SECONDS 2.0 /* after which the marker may be lost, and the wait must be satisfied anyway */
#define BLOCKED_SECONDS 500e-6
#define POLL_SECONDS 50e-6

static shared_word *on_host(const struct gpu_context *context, int counter)
{
    return lane_counter(context->staging.lane, context->team->rank, counter);
}

static shared_word *on_device(const struct gpu_context *context, int counter)
{
    return lane_counter(context->self.lane, context->team->rank, counter);
}

/* If this fails, work may still be using the shared memory, so attach cannot fall back to another route. */
static shmccl_status drain(const struct gpu_context *context)
{
    return team_propagate(context->team, CUDA_CHECK(cudaStreamSynchronize(context->stream)));
}

shmccl_status probe_counters(const struct gpu_context *context)
{
    cudaStream_t stream = context->stream;
    /* The second value shows a GPU that keeps what it has once read. */
    for (int round = 0; round < 2; round++) {
        uint64_t value = hash_word(context->team->process, round);
        atomic_store(on_host(context, WORD), value);
        CUDA_TRY(kernel_launch_echo(on_device(context, MARKER), on_device(context, WORD), 1, stream));
        TRY(drain(context));
        if (atomic_load(on_host(context, MARKER)) != value)
            return error_set(SHMCCL_ERR_CUDA,
                             "the GPU and the CPU do not see each other's stores to shared memory");
    }
    return SHMCCL_OK;
}

/* The stream writes the marker before its wait and again after it. */
enum marker {
    MARKER_NONE,
    MARKER_WAITING,
    MARKER_PASSED
};

struct wait_test {
    const struct gpu_context *context;
    uint64_t target;
    bool has_passed_early;
};

/* It has a thread, since a tool or CUDA_LAUNCH_BLOCKING may make the call that submits the wait block. */
static void *satisfy_wait(void *argument)
{
    struct wait_test *test = argument;
    struct probe_clock clock = {0};
    while (atomic_load(on_host(test->context, MARKER)) == MARKER_NONE &&
           !probe_is_late(&clock, MARKER_SECONDS))
        clock_sleep(POLL_SECONDS);
    clock_sleep(BLOCKED_SECONDS);
    test->has_passed_early = atomic_load(on_host(test->context, MARKER)) == MARKER_PASSED;
    atomic_store(on_host(test->context, WORD), test->target + 1);
    return NULL;
}

static shmccl_status run_wait(struct prober *prober, uint64_t target)
{
    const struct gpu_context *context = prober->context;
    const struct stream_ops *ops = &context->stream_ops;
    cudaStream_t stream = context->stream;
    TRY(stream_ops_write(ops, stream, (struct stream_word){on_device(context, MARKER), MARKER_WAITING}));
    TRY(stream_ops_wait(ops, stream, &(struct stream_word){on_device(context, WORD), target}, 1));
    TRY(stream_ops_write(ops, stream, (struct stream_word){on_device(context, MARKER), MARKER_PASSED}));
    struct probe_clock clock = {0};
    for (bool is_idle = false; !probe_is_late(&clock, PROBE_SECONDS); clock_sleep(POLL_SECONDS)) {
        TRY(cuda_poll_stream(stream, &is_idle));
        if (is_idle)
            return SHMCCL_OK;
    }
    prober->is_wedged = true;
    return team_fail(
        context->team, SHMCCL_ERR_TIMEOUT,
        "%s: a stream wait did not end within %.0f s of its counter being reached, and it cannot "
        "be cancelled; set SHMCCL_ROUTE=staged, and see shmccl doctor",
        team_name_rank(context->team, context->team->rank).text, PROBE_SECONDS);
}

/* The counter starts a call before `boundary`, and the stream waits for a call after it. */
static shmccl_status test_wait_across(struct prober *prober, uint64_t boundary)
{
    const struct gpu_context *context = prober->context;
    struct wait_test test = {context, .target = boundary + CALL_POSITIONS};
    pthread_t thread;
    atomic_store(on_host(context, WORD), boundary - CALL_POSITIONS);
    atomic_store(on_host(context, MARKER), MARKER_NONE);
    TRY(team_propagate(context->team, self_start_thread("shmccl-probe", satisfy_wait, &test, &thread)));
    shmccl_status status = run_wait(prober, test.target);
    pthread_join(thread, NULL);
    TRY(prober->is_wedged ? status : drain(context));
    TRY(status);
    if (test.has_passed_early)
        return error_set(SHMCCL_ERR_CUDA, "a stream wait passed before its counter was reached");
    if (atomic_load(on_host(context, MARKER)) != MARKER_PASSED)
        return error_set(SHMCCL_ERR_CUDA, "a stream write did not arrive");
    return SHMCCL_OK;
}

/*
 * An unsigned comparison goes wrong at 2^64 and a signed one at 2^63. Each is tried twice, since a wait that
 * does not block can look like one that does if the GPU is taken away just then.
 */
shmccl_status probe_stream_waits(struct prober *prober)
{
    for (uint64_t round = 0; round < 4; round++)
        TRY(test_wait_across(prober, round << 63));
    return SHMCCL_OK;
}
