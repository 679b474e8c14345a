/*
 * Tests the counters before anything waits for one: a wait on a GPU that cannot see the CPU's stores could
 * never be ended. Each rank uses its own counters, which staging_reset puts back afterwards.
 */
#include "base/clock.h"
#include "base/hash.h"
#include "base/self.h"
#include "cuda/runtime/context.h"

#define WORD STREAM_POSTED
#define MARKER STREAM_CONSUMED
#define MARKER_SECONDS 2.0 /* after which the marker may be lost, and the wait must be satisfied anyway */
#define BLOCKED_SECONDS 500e-6
#define POLL_SECONDS 50e-6

static shared_word *on_host(const struct gpu *gpu, int counter)
{
    return lane_counter(gpu->staging.lane, gpu->team->rank, counter);
}

static shared_word *on_device(const struct gpu *gpu, int counter)
{
    return lane_counter(gpu->self.lane, gpu->team->rank, counter);
}

/* If this fails, work may still be using the shared memory, so attach cannot fall back to another route. */
static shmccl_status drain(const struct gpu *gpu)
{
    return team_propagate(gpu->team, CUDA_CHECK(cudaStreamSynchronize(gpu->copier.streams[COPY_COMPUTE])));
}

shmccl_status probe_counters(struct gpu *gpu)
{
    cudaStream_t stream = gpu->copier.streams[COPY_COMPUTE];
    /* The second value shows a GPU that keeps what it has once read. */
    for (int round = 0; round < 2; round++) {
        uint64_t value = hash_word(gpu->team->process, round);
        atomic_store(on_host(gpu, WORD), value);
        CUDA_TRY(kernel_launch_echo(on_device(gpu, MARKER), on_device(gpu, WORD), stream));
        TRY(drain(gpu));
        if (atomic_load(on_host(gpu, MARKER)) != value)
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
    const struct gpu *gpu;
    uint64_t target;
    bool has_passed_early;
};

/* On a thread of its own, since a tool or CUDA_LAUNCH_BLOCKING may make the call that submits the wait block.
 */
static void *satisfy_wait(void *argument)
{
    struct wait_test *test = argument;
    struct probe_clock clock = {0};
    while (atomic_load(on_host(test->gpu, MARKER)) == MARKER_NONE && !probe_is_late(&clock, MARKER_SECONDS))
        clock_sleep(POLL_SECONDS);
    clock_sleep(BLOCKED_SECONDS);
    test->has_passed_early = atomic_load(on_host(test->gpu, MARKER)) == MARKER_PASSED;
    atomic_store(on_host(test->gpu, WORD), test->target + 1);
    return NULL;
}

static shmccl_status run_wait(struct gpu *gpu, uint64_t target)
{
    const struct stream_ops *ops = &gpu->stream_ops;
    cudaStream_t stream = gpu->copier.streams[COPY_COMPUTE];
    TRY(stream_ops_write(ops, stream, (struct stream_word){on_device(gpu, MARKER), MARKER_WAITING}));
    TRY(stream_ops_wait(ops, stream, &(struct stream_word){on_device(gpu, WORD), target}, 1));
    TRY(stream_ops_write(ops, stream, (struct stream_word){on_device(gpu, MARKER), MARKER_PASSED}));
    struct probe_clock clock = {0};
    for (bool is_idle = false; !probe_is_late(&clock, PROBE_SECONDS); clock_sleep(POLL_SECONDS)) {
        TRY(cuda_poll_stream(stream, &is_idle));
        if (is_idle)
            return SHMCCL_OK;
    }
    gpu->is_wedged = true;
    return team_fail(
        gpu->team, SHMCCL_ERR_TIMEOUT,
        "%s: a stream wait did not end within %.0f s of its counter being reached, and a GPU cannot "
        "take one back; set SHMCCL_ROUTE=staged, and see shmccl doctor",
        team_name_rank(gpu->team, gpu->team->rank).text, PROBE_SECONDS);
}

/* The counter starts a call before `boundary`, and the stream waits for a call after it. */
static shmccl_status test_wait_across(struct gpu *gpu, uint64_t boundary)
{
    struct wait_test test = {gpu, .target = boundary + CALL_POSITIONS};
    pthread_t thread;
    atomic_store(on_host(gpu, WORD), boundary - CALL_POSITIONS);
    atomic_store(on_host(gpu, MARKER), MARKER_NONE);
    TRY(team_propagate(gpu->team, self_start_thread("shmccl-probe", satisfy_wait, &test, &thread)));
    shmccl_status status = run_wait(gpu, test.target);
    pthread_join(thread, NULL);
    TRY(gpu->is_wedged ? status : drain(gpu));
    TRY(status);
    if (test.has_passed_early)
        return error_set(SHMCCL_ERR_CUDA, "a stream wait passed before its counter was reached");
    if (atomic_load(on_host(gpu, MARKER)) != MARKER_PASSED)
        return error_set(SHMCCL_ERR_CUDA, "a stream write did not arrive");
    return SHMCCL_OK;
}

/*
 * An unsigned comparison goes wrong at 2^64 and a signed one at 2^63. Each is tried twice, since a wait that
 * does not block can look like one that does if the GPU is taken away just then.
 */
shmccl_status probe_stream_waits(struct gpu *gpu)
{
    for (uint64_t round = 0; round < 4; round++)
        TRY(test_wait_across(gpu, round << 63));
    return SHMCCL_OK;
}
